package main

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/redis/rueidis"
)

// follower runs the job "follow". A thousand keys share a DEL, which the reader does not wait for.
type follower struct {
	port  uint16
	redis rueidis.Client
}

func openFollower(setup job) peer {
	return follower{uint16(setup.MySQL), must(rueidis.NewClient(options(setup)))}
}

func (f follower) run(j job) figures {
	began := time.Now()
	binlog := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 100_000 + rand.Uint32N(1<<30),
		Flavor:   j.Flavor,
		Host:     host,
		Port:     f.port,
		User:     "root",
		Logger:   slog.New(slog.DiscardHandler),
	})
	defer binlog.Close()
	events := must(binlog.StartSync(mysql.Position{Name: j.File, Pos: j.Offset}))
	var deletes sync.WaitGroup
	var keys []string
	for left := j.Rows; left > 0; {
		update, ok := must(events.GetEvent(background)).Event.(*replication.RowsEvent)
		// Each row comes twice, before and after.
		for index := 1; ok && index < len(update.Rows); index += 2 {
			keys = append(keys, keyOf(integer(update.Rows[index][0])))
			if left--; left == 0 || len(keys) == 1000 {
				command := f.redis.B().Del().Key(keys...).Build()
				deletes.Go(func() { check(f.redis.Do(background, command).Error()) })
				keys = keys[:0]
			}
		}
	}
	deletes.Wait()
	return figures{Seconds: time.Since(began).Seconds()}
}

// Only some servers say in the binlog that a column is unsigned.
func integer(value any) int64 {
	if unsigned, ok := value.(uint64); ok {
		return int64(unsigned)
	}
	return value.(int64)
}

func (f follower) close() { f.redis.Close() }
