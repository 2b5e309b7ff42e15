// Runs the jobs of one peer, a line in and a line out. See src/peers.rs.
package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"
)

const host = "127.0.0.1"

// job has the fields of every kind of job.
type job struct {
	Job, Database, Keys, File, Flavor         string
	Redis, MySQL, Nodes, Entries, Tasks, Rows int
	Offset                                    uint32
}

type figures struct {
	Seconds float64 `json:"seconds"`
	Count   int64   `json:"count"`
}

// peer is the clients of one library, connected.
type peer interface {
	run(job) figures
	close()
}

func main() {
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var current peer
	for {
		var next job
		err := input.Decode(&next)
		if err == io.EOF {
			return
		}
		check(err)
		if next.Job != "open" {
			check(output.Encode(current.run(next)))
			continue
		}
		if current != nil {
			current.close()
		}
		current = open(os.Args[1], next)
		check(output.Encode(figures{}))
	}
}

func open(name string, setup job) peer {
	switch name {
	case "rueidis-get":
		return openCaches(setup, openPlain)
	case "rueidis-cache":
		return openCaches(setup, openTracked(decode))
	case "rueidis-cache-undecoded":
		return openCaches(setup, openTracked(requireBytes))
	case "rueidisaside":
		return openCaches(setup, openAside)
	case "go-mysql":
		return openFollower(setup)
	}
	panic("no such peer: " + name)
}

func (j job) keys() []int64 {
	file := must(os.ReadFile(j.Keys))
	keys := make([]int64, len(file)/8)
	must(binary.Decode(file, binary.BigEndian, keys))
	return keys
}

// share divides steps among tasks, each of which does one at a time, and gives the seconds taken.
func share(tasks, steps int, step func(index int)) float64 {
	var running sync.WaitGroup
	began := time.Now()
	for task := range tasks {
		running.Go(func() {
			for index, end := steps*task/tasks, steps*(task+1)/tasks; index < end; index++ {
				step(index)
			}
		})
	}
	running.Wait()
	return time.Since(began).Seconds()
}

func address(port int) string {
	return fmt.Sprintf("%s:%d", host, port)
}

// A failure ends the process, and with it the benchmark.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
