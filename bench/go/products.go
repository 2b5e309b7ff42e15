package main

import (
	"context"
	"database/sql"
	"log"
	"strconv"

	_ "github.com/go-sql-driver/mysql"
	"github.com/goccy/go-json" // Several times as fast as the standard library's.
)

// As many as Forebay's default.
const connections = 16

type product struct {
	ID          int64  `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	BrandID     int32  `json:"brand_id"`
	Price       int64  `json:"price"`
	Stock       int64  `json:"stock"`
	Picture     string `json:"picture"`
}

// products is the table, with its statements kept prepared.
type products struct {
	pool         *sql.DB
	row, restock *sql.Stmt
}

func openProducts(setup job) *products {
	pool := must(sql.Open("mysql", "root@tcp("+address(setup.MySQL)+")/"+setup.Database))
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	table := &products{
		pool:    pool,
		row:     must(pool.Prepare("SELECT * FROM product WHERE id = ?")),
		restock: must(pool.Prepare("UPDATE product SET stock = stock + 1 WHERE id = ?")),
	}
	for range connections {
		defer must(pool.Conn(context.Background())).Close()
	}
	return table
}

func (table *products) load(id int64) string {
	var p product
	check(table.row.QueryRow(id).Scan(&p.ID, &p.Name, &p.Description, &p.BrandID, &p.Price, &p.Stock, &p.Picture))
	return string(must(json.Marshal(&p)))
}

func keyOf(id int64) string {
	return "product:" + strconv.FormatInt(id, 10)
}

// decode gives the stock of the product with this id.
func decode(value []byte, id int64) int64 {
	var p product
	check(json.Unmarshal(value, &p))
	if p.ID != id {
		log.Panicf("product %d is missing", id)
	}
	return p.Stock
}

func requireBytes(value []byte, id int64) int64 {
	if len(value) == 0 {
		log.Panicf("product %d is missing", id)
	}
	return 0
}
