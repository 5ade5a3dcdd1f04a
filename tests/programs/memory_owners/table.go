// Most of its memory is 1280 MiB from loadTable. With an argument, it makes garbage.
package main

import (
	"fmt"
	"os"
)

var table [][]byte

//go:noinline
func loadTable(blocks int) {
	for i := 0; i < blocks; i++ {
		block := make([]byte, 8<<20)
		block[0] = 1
		table = append(table, block)
	}
}

func main() {
	if len(os.Args) == 1 {
		loadTable(160)
	} else {
		loadTable(30)
		for i := 0; i < 100; i++ {
			table[i%30] = make([]byte, 8<<20)
		}
	}
	fmt.Println(len(table))
}
