// Prints what go-redis gets from the server. See interop/README.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

func main() {
	ctx, port, token := context.Background(), os.Args[1], os.Args[2]
	connect := func(password string) *redis.Client {
		return redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port, Password: password})
	}
	step("no token")(connect("").Get(ctx, "product:1").Result())
	step("wrong token")(connect("wrong").Get(ctx, "product:1").Result())

	client := connect(token)
	step("get")(client.Get(ctx, "product:1").Result())
	step("missing")(client.Get(ctx, "product:404").Result())
	step("mget")(client.MGet(ctx, "product:2", "product:404", "product:1").Result())
	step("hget")(client.HGet(ctx, "product:2", "name").Result())
	step("hmget")(client.HMGet(ctx, "product:1", "price", "note").Result())
	step("hgetall")(client.HGetAll(ctx, "product:1").Result())
	step("del")(client.Del(ctx, "product:1", "product:2").Result())
	step("pipeline")(pipeline(ctx, client), nil)
	step("unknown cache")(client.Get(ctx, "nothing:1").Result())
	step("unknown command")(client.LPush(ctx, "product:1", "x").Result())
	fmt.Println("waiting: for the update")
	if _, err := fmt.Scanln(); err != nil {
		panic(err)
	}
	step("sync")(client.Do(ctx, "FB.SYNC").Result())
	step("updated")(client.HGet(ctx, "product:1", "price").Result())
}

func pipeline(ctx context.Context, client *redis.Client) []any {
	pipe := client.Pipeline()
	commands := []*redis.StringCmd{
		pipe.Get(ctx, "product:1"),
		pipe.Get(ctx, "product:404"),
		pipe.HGet(ctx, "product:2", "name"),
	}
	// Each command keeps its own error.
	_, _ = pipe.Exec(ctx)
	var replies []any
	for _, command := range commands {
		replies = append(replies, spell(command.Result()))
	}
	return replies
}

func step(name string) func(any, error) {
	return func(reply any, err error) { fmt.Printf("%s: %s\n", name, spell(reply, err)) }
}

func spell(reply any, err error) string {
	if errors.Is(err, redis.Nil) {
		return "nil"
	} else if err != nil {
		return "error " + err.Error()
	}
	var parts []string
	switch reply := reply.(type) {
	case nil:
		return "nil"
	case []any:
		for _, item := range reply {
			parts = append(parts, spell(item, nil))
		}
	case map[string]string:
		for _, field := range slices.Sorted(maps.Keys(reply)) {
			parts = append(parts, field+"="+reply[field])
		}
	default:
		return fmt.Sprint(reply)
	}
	return strings.Join(parts, " | ")
}
