"""A worker that can resolve no name but those in `network.hosts`, for tests that crawl real pages."""

import socket
import sys

from fetchline.cli.main import main
from fetchline.fetchers.direct import resolver


async def refuse(host):
    print(f"LOOKED UP {host}", flush=True)
    raise socket.gaierror(socket.EAI_NONAME, "this worker resolves no names")


if __name__ == "__main__":
    resolver.system_resolver = refuse
    sys.exit(main())
