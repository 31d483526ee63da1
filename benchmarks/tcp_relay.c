// Carries IP packets between TUN devices over emulated links, for tcp_testbed.py.
//
// Standard input gives the network, and closing it ends the relay:
//   HOSTS HOPS
//   a TUN descriptor for each host; host i has the address 10.9.0.(i + 1)
//   for each hop, which is one direction of a link: BITS_PER_SECOND LATENCY_S QUEUE_BYTES LOSS
//   for each source and each destination: the number of hops on the route, and those hops
// It then prints by how many seconds, on average, it handed packets over late.

#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_HOSTS = 250, LONGEST_ROUTE = 8, FRAMING = 2, MTU = 1500 };
static const double SHORTEST_SLEEP = 1e-4;

typedef struct Packet {
  struct Packet *next;
  double due;
  const int *route;  // the hops still to cross, ended by -1
  int host, length;
  unsigned char bytes[MTU];
} Packet;

// A hop keeps its packets in order, so a list serves as both its queue and its wire.
typedef struct {
  double rate, latency, queue, loss, idle_at;
  Packet *first, *last;
} Hop;

static Hop *hops;
static int routes[MOST_HOSTS][MOST_HOSTS][LONGEST_ROUTE + 1];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static double number(void) {
  double value;
  if (scanf("%lf", &value) != 1) exit(2);
  return value;
}

static void enter(Packet *packet) {
  Hop *hop = &hops[*packet->route++];
  double wait = hop->idle_at > packet->due ? hop->idle_at - packet->due : 0;
  int fits = wait * hop->rate / 8 <= hop->queue;
  if (fits) hop->idle_at = packet->due + wait + 8 * (packet->length + FRAMING) / hop->rate;
  if (!fits || drand48() < hop->loss) return free(packet);
  packet->due = hop->idle_at + hop->latency;
  packet->next = NULL;
  *(hop->first ? &hop->last->next : &hop->first) = packet;
  hop->last = packet;
}

static Hop *earliest(int count) {
  Hop *best = NULL;
  for (Hop *hop = hops; hop < hops + count; hop++)
    if (hop->first && (!best || hop->first->due < best->first->due)) best = hop;
  return best;
}

static void take_in(int device, int source, int hosts) {
  for (;;) {
    Packet *packet = malloc(sizeof *packet);
    packet->length = read(device, packet->bytes, MTU);
    if (packet->length <= 0) return free(packet);
    packet->host = packet->bytes[19] - 1;
    if (packet->bytes[0] >> 4 != 4 || packet->host < 0 || packet->host >= hosts || packet->host == source) {
      free(packet);
      continue;
    }
    packet->due = now();
    packet->route = routes[source][packet->host];
    enter(packet);
  }
}

int main(void) {
  int hosts = number(), count = number();
  struct pollfd inputs[MOST_HOSTS + 1];
  for (int host = 0; host < hosts; host++) {
    inputs[host] = (struct pollfd){.fd = number(), .events = POLLIN};
    fcntl(inputs[host].fd, F_SETFL, O_NONBLOCK);
  }
  inputs[hosts] = (struct pollfd){.fd = STDIN_FILENO};
  hops = calloc(count, sizeof *hops);
  for (Hop *hop = hops; hop < hops + count; hop++)
    hop->rate = number(), hop->latency = number(), hop->queue = number(), hop->loss = number();
  for (int pair = 0; pair < hosts * hosts; pair++) {
    int *route = routes[pair / hosts][pair % hosts];
    for (int left = number(); left; left--) *route++ = number();
    *route = -1;
  }
  srand48(now() * 1e6);

  double lateness = 0, handed_over = 1e-9;
  while (!inputs[hosts].revents) {
    Hop *hop;
    for (double time = now(); (hop = earliest(count)) && hop->first->due <= time;) {
      Packet *packet = hop->first;
      hop->first = packet->next;
      if (*packet->route >= 0) {
        enter(packet);
        continue;
      }
      lateness += time - packet->due;
      handed_over += write(inputs[packet->host].fd, packet->bytes, packet->length) > 0;
      free(packet);
    }
    double sleep = hop ? hop->first->due - now() : 0.5;
    sleep = sleep < SHORTEST_SLEEP ? SHORTEST_SLEEP : sleep > 0.5 ? 0.5 : sleep;
    ppoll(inputs, hosts + 1, &(struct timespec){.tv_nsec = sleep * 1e9}, NULL);
    for (int host = 0; host < hosts; host++)
      if (inputs[host].revents) take_in(inputs[host].fd, host, hosts);
  }
  printf("%g\n", lateness / handed_over);
}
