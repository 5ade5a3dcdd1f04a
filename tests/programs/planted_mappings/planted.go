package main

import "syscall"

//go:noinline
func plant() ([]byte, error) {
	return syscall.Mmap(-1, 0, 48<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
}

func main() {
	if _, err := plant(); err != nil {
		panic(err)
	}
}
