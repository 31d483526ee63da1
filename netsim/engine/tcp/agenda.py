"""Trains in order of time. They are taken from a pool and put back, so that compiled code allocates nothing."""

from heapq import heappop, heappush

from netsim.engine.tcp.state import NEVER, Network


def new_train(net: Network, connection: int, stage: int) -> int:
    counters = net.counters[0]
    index = counters.first_spare
    train = net.trains[index]
    counters.first_spare = train.next_spare
    counters.spares -= 1
    train.connection = connection
    train.generation = net.connections[connection].generation
    train.stage = stage
    return index


def release(net: Network, index: int) -> None:
    counters = net.counters[0]
    net.trains[index].next_spare = counters.first_spare
    counters.first_spare = index
    counters.spares += 1


def schedule(net: Network, time: float, index: int) -> None:
    counters = net.counters[0]
    counters.serial += 1
    push(net.agenda, counters.scheduled, (time, counters.serial, index))
    counters.scheduled += 1


def next_time(net: Network) -> float:
    return net.agenda[0][0] if net.counters[0].scheduled else NEVER


def take_next(net: Network) -> int:
    counters = net.counters[0]
    index = net.agenda[0][2]
    counters.scheduled -= 1
    pop(net.agenda, counters.scheduled)
    return index


def push(heap: list, size: int, entry: tuple[float, int, int]) -> None:
    heappush(heap, entry)


def pop(heap: list, size: int) -> None:
    heappop(heap)


# `heapq` takes only lists, so compiled code has these two in place of the two above.


def push_to_array(heap: list, size: int, entry: tuple[float, int, int]) -> None:
    place = size
    while place:
        parent = heap[(place - 1) // 2]
        if parent.time <= entry[0]:
            break
        heap[place] = parent
        place = (place - 1) // 2
    heap[place].time, heap[place].serial, heap[place].train = entry


def pop_from_array(heap: list, size: int) -> None:
    last, place = heap[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        one, other = heap[child], heap[child + 1]
        if child + 1 < size and (other.time, other.serial) < (one.time, one.serial):
            child += 1
        if (last.time, last.serial) < (heap[child].time, heap[child].serial):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
