"""One case of tcp_cases.py in SimGrid's default model, LV08. Run it with Debian's /usr/bin/python3."""

import json
import sys
from itertools import pairwise

from simgrid import Actor, Engine, LinkInRoute, Mailbox, NetZone, this_actor
from tcp_cases import links, names


def hub(sites, size, rounds):
    updates = Mailbox.by_name("updates")
    updates.set_receiver(Actor.self())
    for step in range(rounds):
        sent = [Mailbox.by_name(site).put_async(step, size) for site in sites]
        for _ in sites:
            updates.get()
        for message in sent:
            message.wait()


def agency(name, seconds, size, rounds):
    for step in range(rounds):
        Mailbox.by_name(name).get()
        this_actor.sleep_for(seconds)
        Mailbox.by_name("updates").put(step, size)


def node(name, peers, size, rounds):
    inboxes, sent = [Mailbox.by_name(f"{peer}>{name}") for peer in peers], []
    for inbox in inboxes:
        inbox.set_receiver(Actor.self())
    this_actor.yield_()
    for step in range(rounds):
        sent += [Mailbox.by_name(f"{name}>{peer}").put_async(step, size) for peer in peers]
        for inbox in inboxes:
            inbox.get()
    for message in sent:
        message.wait()


def main():
    case = json.loads(sys.argv[1])
    engine, zone = Engine(sys.argv[:1]), NetZone.create_full_zone("zone")
    sites, work = names(case), (int(case["model_bytes"]), case["rounds"])
    hosts = {name: zone.create_host(name, 1e9) for name in [*sites, "hub"]}
    hops, inward = {}, {}
    for a, b, out, back, latency, _ in links(case):
        inward.setdefault(a, b)
        for ends, rate in (((a, b), out), ((b, a), back)):
            hops[ends] = zone.create_link(">".join(ends), rate / 8).set_latency(latency).seal()

    def join(path):
        for way in (path, path[::-1]):
            crossed = [LinkInRoute(hops[ends]) for ends in pairwise(way)]
            zone.add_route(hosts[way[0]].netpoint, hosts[way[-1]].netpoint, None, None, crossed, False)

    for index, (name, own) in enumerate(zip(sites, case["agencies"], strict=True)):
        if "hub_bps" in case:
            join([name, *dict.fromkeys([inward[name], "near"]), "hub"])
            Actor.create(name, hosts[name], agency, name, own["compute_s"], *work)
        else:
            join([name, inward[name]])
            Actor.create(name, hosts[name], node, name, [sites[index - 1], inward[name]], *work)
    if "hub_bps" in case:
        Actor.create("hub", hosts["hub"], hub, sites, *work)
    zone.seal()
    engine.run()
    print(json.dumps({"simulated_s": Engine.clock}))


if __name__ == "__main__":
    main()
