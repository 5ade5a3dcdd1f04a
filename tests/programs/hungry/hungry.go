// Needs little memory of its own, so that the runtime's reservations are what does not fit.
package main

func main() {
	println(len(make([]byte, 4<<20)))
}
