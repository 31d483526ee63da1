"""Messages over TCP: which connection each takes, and TCP's own events played between the clock's."""

import math
from collections import Counter

from netsim.engine.clock import LAST, Clock, Timer
from netsim.engine.max_min import Channel, Flow
from netsim.engine.routes import Route, Router
from netsim.engine.specs import Hosts, Tcp
from netsim.engine.tcp import events
from netsim.engine.tcp.kernel import Kernel
from netsim.engine.tcp.paths import Path, Paths
from netsim.engine.tcp.state import HEADER, NEVER, SEGMENT
from netsim.engine.transport import Message, Transport


class Socket:
    """One direction of a connection, and the parcels that wait on it, in order."""

    __slots__ = ("carried", "index", "parcels", "path", "pool", "route", "steady", "written")

    def __init__(self, index: int, route: Route, path: Path, pool: "list[Socket] | None") -> None:
        self.index, self.route, self.path = index, route, path
        self.pool = pool  # where it waits when idle, if it serves one message at a time
        self.parcels: list[Parcel] = []
        self.written = self.carried = 0.0
        self.steady = False


class Parcel:
    """One stream's part of a message.

    It also has a flow in the fluid sharing of the links. While trains carry it, that only takes its share from
    the parcels that are stepped over. Once it is stepped over itself, the flow is what carries it.
    """

    __slots__ = ("end", "flow", "packets", "payload", "sending", "socket")

    def __init__(self, sending: "Sending", socket: Socket, payload: float) -> None:
        self.sending, self.socket, self.payload = sending, socket, payload
        self.packets = float(max(1, math.ceil(payload / SEGMENT)))
        self.end = 0.0  # what the connection will have delivered when this has all arrived
        self.flow: Flow | None = None

    @property
    def wire_size(self) -> float:
        return self.payload + HEADER * self.packets


class Sending:
    """A message under way. Its flow is the work of the two hosts, which goes on beside the network's."""

    __slots__ = ("arrival", "flow", "message", "parcels")

    def __init__(self, message: Message) -> None:
        self.message = message
        self.parcels: list[Parcel] = []
        self.flow: Flow | None = None
        self.arrival = 0.0


class TcpTransport(Transport):
    acknowledgements = HEADER / 2 / (SEGMENT + HEADER)

    def __init__(self, clock: Clock, router: Router, seed: int, hosts: Hosts, settings: Tcp) -> None:
        super().__init__(clock, router, seed, hosts)
        self._settings = settings
        self._kernel = Kernel()
        self._paths = Paths(self._kernel, settings, seed)
        self._sockets: list[Socket] = []
        self._shared: dict[Route, list[Socket]] = {}
        self._idle: dict[Route, list[Socket]] = {}
        self._pooled: Counter[Route] = Counter()
        self._alarm: tuple[float, Timer] | None = None
        self._notice: tuple[int, Socket] | None = None

    def left(self, message: Message) -> float:
        parcels = message.carrier.parcels if message.carrier else ()
        return sum(map(self._undelivered, parcels)) if parcels else message.unsent

    def _drained(self, owner: Parcel | Sending) -> None:
        now, owner.flow = self._clock.now, None
        if isinstance(owner, Sending):
            self._finish_if_done(owner, now + owner.message.route.latency)
        elif (socket := owner.socket).steady and socket.parcels[:1] == [owner]:
            delay = socket.route.latency + self._kernel.read(socket.index, "steady_delay")
            socket.route.overhead += owner.wire_size / socket.path.survival
            self._deliver(owner, now + delay)
            self._rewrite(socket)

    def _transmit(self, message: Message) -> None:
        self._fluid.follow_traces(message.route)
        sending = message.carrier = Sending(message)
        if hosts := self._fluid.channels((message.route.src, message.route.dst)):
            sending.flow = self._fluid.add(sending, hosts, message.unsent, self._clock.now)
        streams = min(self._settings.streams, max(1, math.ceil(message.unsent / SEGMENT)))
        for socket in self._sockets_for(message, streams):
            parcel = Parcel(sending, socket, message.unsent / streams)
            sending.parcels.append(parcel)
            socket.parcels.append(parcel)
            if not socket.steady:
                self._write(parcel, message.silent_since)

    def _withdraw(self, message: Message) -> float:
        sending, left = message.carrier, 0.0
        for parcel in sending.parcels:
            socket = parcel.socket
            self._take_stock(socket)
            left += parcel.payload
            socket.parcels.remove(parcel)
            self._rewrite(socket)
        if sending.flow:
            left = max(left, self._fluid.remove(sending.flow, self._clock.now))
        left = min(left, message.unsent)
        message.route.overhead -= message.unsent - left
        return left

    def _sockets_for(self, message: Message, count: int) -> list[Socket]:
        route, keep = message.route, self._settings.keep_connections
        if keep and not message.receiver.separate:
            shared = self._shared.setdefault(route, [])
            shared += [self._open(route, stream, None) for stream in range(len(shared), count)]
            return shared[:count]
        idle, sockets = self._idle.setdefault(route, []), []
        for _ in range(count):
            if not idle:
                self._pooled[route] += 1
                sockets.append(self._open(route, -self._pooled[route], idle))
                continue
            sockets.append(socket := idle.pop())
            if not keep:
                self._paths.reconnect(socket.index, route, self._clock.now)
                socket.written = socket.carried = 0.0
        return sockets

    def _open(self, route: Route, number: int, pool: list[Socket] | None) -> Socket:
        index = self._paths.connect(route, number, self._clock.now)
        self._sockets.append(Socket(index, route, self._paths.path(route), pool))
        return self._sockets[-1]

    def _write(self, parcel: Parcel, silent_since: float = NEVER) -> None:
        socket, now = parcel.socket, self._clock.now
        parcel.end = socket.written = socket.written + parcel.packets
        goal = socket.parcels[0].end
        self._kernel.write(socket.index, parcel.packets, parcel.wire_size, goal, silent_since, float(now))
        self._pour(parcel, socket.path.usual_delay)
        self._wake(now)

    def _pour(self, parcel: Parcel, queueing: float, ceiling: float = NEVER) -> None:
        """Puts a parcel into the fluid sharing. Cubic's windows even out, so its rates go by 1/RTT."""
        route = parcel.socket.route
        rtt = 1.0 if self._settings.congestion == "bbr" else 2 * route.latency + queueing
        if channels := self._fluid.channels(route.hops) + ([Channel(ceiling)] if ceiling < NEVER else []):
            amount, weight = parcel.wire_size / parcel.socket.path.survival, math.ceil(100 / max(rtt, 1e-4))
            self._fluid.follow_traces(route)
            parcel.flow = self._fluid.add(parcel, channels, amount, self._clock.now, weight)

    def _undelivered(self, parcel: Parcel) -> float:
        """The share of a parcel that has still to arrive."""
        socket = parcel.socket
        if not socket.steady:
            return min(1.0, (parcel.end - self._kernel.read(socket.index, "delivered")) / parcel.packets)
        if not parcel.flow:
            return 1.0
        left = parcel.flow.left(self._clock.now)
        return min(1.0, left * socket.path.survival / parcel.wire_size)

    def _take_stock(self, socket: Socket) -> None:
        """Cuts the socket's parcels down to what has not arrived, and takes them out of the fluid sharing."""
        for parcel in socket.parcels:
            share = self._undelivered(parcel)
            if socket.steady:
                socket.route.overhead += (1 - share) * parcel.wire_size / socket.path.survival
            parcel.payload *= share
            parcel.packets = float(max(1, round(parcel.packets * share)))
            if parcel.flow:
                self._fluid.remove(parcel.flow, self._clock.now)
                parcel.flow = None
        self._count_carried(socket)

    def _rewrite(self, socket: Socket) -> None:
        """Starts again with the parcels that are left."""
        self._kernel.abort(socket.index, float(self._clock.now))
        socket.steady, socket.written = False, self._kernel.read(socket.index, "delivered")
        for parcel in socket.parcels:
            self._write(parcel)
        if not socket.parcels and socket.pool is not None:
            socket.pool.append(socket)

    def _count_carried(self, socket: Socket) -> None:
        carried = self._kernel.read(socket.index, "carried")
        socket.route.overhead += carried - socket.carried
        socket.carried = carried

    def _wake(self, time: float) -> None:
        if self._alarm:
            if self._alarm[0] <= time:
                return
            self._alarm[1].revoke()
        self._alarm = time, self._clock.call_at(time, self._play, LAST)

    def _play(self) -> None:
        """Lets TCP run ahead to the clock's next event, which is the earliest that anything could disturb it."""
        self._alarm = None
        if self._notice:
            (why, socket), self._notice = self._notice, None
            (self._arrived if why == events.DELIVERED else self._step_over)(socket)
        # At the horizon itself the clock's event comes first.
        why, index, time = self._kernel.advance(math.nextafter(self._clock.peek(), -NEVER))
        if why != events.HORIZON:
            self._notice = why, self._sockets[index]
        elif time <= self._clock.now:
            # The clock ends flows only once the instant is over, which it never is while TCP waits for them.
            self._finish_flows(self._clock.now)
        if time < NEVER:
            self._wake(time)

    def _arrived(self, socket: Socket) -> None:
        delivered, arrival = (self._kernel.read(socket.index, field) for field in ("delivered", "arrival"))
        self._count_carried(socket)
        while socket.parcels and socket.parcels[0].end <= delivered:
            self._deliver(socket.parcels[0], arrival)
        if socket.parcels:
            self._kernel.write(socket.index, 0.0, 0.0, socket.parcels[0].end, NEVER, float(self._clock.now))
        elif socket.pool is not None:
            socket.pool.append(socket)

    def _step_over(self, socket: Socket) -> None:
        self._take_stock(socket)
        socket.steady = True
        rate, delay = (self._kernel.read(socket.index, field) for field in ("steady_rate", "steady_delay"))
        parcel = socket.parcels[0]
        self._pour(parcel, delay, rate)
        if not parcel.flow:
            self._drained(parcel)

    def _deliver(self, parcel: Parcel, arrival: float) -> None:
        parcel.socket.parcels.remove(parcel)
        parcel.sending.parcels.remove(parcel)
        self._finish_if_done(parcel.sending, arrival)

    def _finish_if_done(self, sending: Sending, arrival: float) -> None:
        sending.arrival = max(sending.arrival, arrival)
        if sending.parcels or sending.flow:
            return
        message = sending.message
        message.route.overhead -= message.unsent
        self._account(message, 0.0)
        route = message.route
        message.end = sending.arrival + (self._jitter(route) - route.latency if route.jittery else 0.0)
        message.receiver.expect(message.end)
