package main

import "sync/atomic"

// node is one client of a cache.
type node interface {
	stock(key string, id int64) int64
	invalidate(key string)
	close()
}

// caches runs the jobs "read" and "mix".
type caches struct {
	table          *products
	nodes          []node
	finishedWrites []atomic.Int64
}

func openCaches(setup job, open func(job, *products) node) peer {
	c := &caches{}
	if setup.Database != "" {
		c.table = openProducts(setup)
	}
	for range setup.Nodes {
		c.nodes = append(c.nodes, open(setup, c.table))
	}
	return c
}

func (c *caches) run(j job) figures {
	if j.Job == "mix" {
		return c.mix(j)
	}
	ids := j.keys()
	keys := make([]string, len(ids))
	for index, id := range ids {
		keys[index] = keyOf(id)
	}
	return figures{Seconds: share(j.Tasks, len(ids), func(index int) { c.nodes[0].stock(keys[index], ids[index]) })}
}

func (c *caches) mix(j job) figures {
	if c.finishedWrites == nil {
		c.finishedWrites = make([]atomic.Int64, j.Rows)
	}
	steps := j.keys()
	var stale atomic.Int64
	seconds := share(j.Tasks, len(steps), func(index int) {
		node, id := c.nodes[steps[index]&1], steps[index]>>2
		if steps[index]&2 != 0 {
			must(c.table.restock.Exec(id))
			node.invalidate(keyOf(id))
			c.finishedWrites[id].Add(1)
		} else if least := c.finishedWrites[id].Load(); node.stock(keyOf(id), id) < least {
			stale.Add(1)
		}
	})
	return figures{seconds, stale.Load()}
}

func (c *caches) close() {
	for _, node := range c.nodes {
		node.close()
	}
	if c.table != nil {
		check(c.table.pool.Close())
	}
}
