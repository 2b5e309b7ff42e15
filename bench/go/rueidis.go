package main

import (
	"context"
	"runtime"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

// About what rueidis counts for a product in memory, rounded up.
const entryBytes = 750

var background = context.Background()

func options(setup job) rueidis.ClientOption {
	// By default it opens a connection for each core, up to four, and each has its own memory.
	memories := 1
	for memories*2 <= min(runtime.GOMAXPROCS(0), 4) {
		memories *= 2
	}
	return rueidis.ClientOption{
		InitAddress:       []string{address(setup.Redis)},
		CacheSizeEachConn: setup.Entries * entryBytes / memories,
	}
}

// plain is a GET, which rueidis pipelines by itself.
type plain struct{ rueidis.Client }

func openPlain(setup job, _ *products) node {
	return plain{must(rueidis.NewClient(options(setup)))}
}

func (c plain) stock(key string, id int64) int64 {
	return decode(must(c.Do(background, c.B().Get().Key(key).Build()).AsBytes()), id)
}

func (c plain) invalidate(key string) {
	check(c.Do(background, c.B().Del().Key(key).Build()).Error())
}

func (c plain) close() { c.Close() }

// tracked is cache-aside on Redis's client-side caching, with nothing against a stampede or a stale fill.
type tracked struct {
	plain
	table *products
	look  func([]byte, int64) int64
}

func openTracked(look func([]byte, int64) int64) func(job, *products) node {
	return func(setup job, table *products) node {
		return tracked{plain{must(rueidis.NewClient(options(setup)))}, table, look}
	}
}

func (c tracked) stock(key string, id int64) int64 {
	value, err := c.DoCache(background, c.B().Get().Key(key).Cache(), time.Hour).AsBytes()
	if rueidis.IsRedisNil(err) {
		row := c.table.load(id)
		value, err = []byte(row), c.Do(background, c.B().Set().Key(key).Value(row).Ex(time.Hour).Build()).Error()
	}
	return c.look(must(value, err), id)
}

// aside adds a lease in Redis, as Forebay has.
type aside struct {
	rueidisaside.CacheAsideClient
	table *products
}

func openAside(setup job, table *products) node {
	return aside{must(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: options(setup)})), table}
}

func (c aside) stock(key string, id int64) int64 {
	load := func(context.Context, string) (string, error) { return c.table.load(id), nil }
	value := must(c.Get(background, time.Hour, key, load))
	return decode([]byte(value), id)
}

func (c aside) invalidate(key string) { check(c.Del(background, key)) }

func (c aside) close() { c.Close() }
