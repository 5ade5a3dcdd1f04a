#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "mixed_t.h"

static volatile unsigned long sink;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int add(int value) { return value + 1; }
int quick_in(int value) { return value + 1; }

static void note_each(int count)
{
    for (int i = 0; i < count; i++)
        note(i);
}

void report(int count)
{
    note_each(count);
    rare_note();
}

static void stamp(void) { sink += time(NULL); }
static void print_line(int number) { fprintf(stderr, "line %d\n", number); }

static void send_block(void)
{
    static const char block[20000];
    take_block(block, sizeof(block));
}

void use_the_runtime(int count)
{
    for (int i = 0; i < count; i++) {
        stamp();
        print_line(i);
        send_block();
    }
}

static void spin(int rounds)
{
    for (int i = 0; i < rounds; i++)
        sink += i;
}

static void heavy(void) { spin(900000); }
static void light(void) { spin(100000); }

void compute(int rounds)
{
    for (int i = 0; i < rounds; i++) {
        heavy();
        light();
    }
}

void ask_the_cpu(int count)
{
    for (int i = 0; i < count; i++) {
        unsigned leaf = 1, subleaf = 0;
        __asm__ volatile("cpuid" : "+a"(leaf), "+c"(subleaf) : : "rbx", "rdx");
    }
}

void copy_in(const char *block, size_t size) { (void)block, (void)size; }

void use_memory(void)
{
    volatile char on_stack[100 << 10];
    for (size_t i = 0; i < sizeof(on_stack); i++)
        on_stack[i] = 1;
    free(memset(malloc(3 << 20), 1, 3 << 20));
}

void wait_outside(void) { linger(); }

void hold_the_lock(int count)
{
    for (int i = 0; i < count; i++) {
        pthread_mutex_lock(&lock);
        pause_briefly();
        pthread_mutex_unlock(&lock);
    }
}

void call_quickly(int count)
{
    for (int i = 0; i < count; i++)
        quick_out();
}
