from netsim.cli.commands import start

start()
