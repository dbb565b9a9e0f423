"""Starts the emulator, prints its addresses as a line of JSON, and runs until stdin closes."""

import argparse
import gc
import json
import os
import sys
from pathlib import Path

from .account import Account
from .control import Control
from .hosts import Hosts
from .relay import Relay
from .tls import make_context
from .web import serve


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m emulator", description=__doc__)
    parser.add_argument("directory", type=Path, help="an empty directory for its files")
    parser.add_argument("--account", default="MYORG-MYACCOUNT")
    parser.add_argument("--no-tls", action="store_true")
    args = parser.parse_args()

    args.directory.mkdir(parents=True, exist_ok=True)
    ca_file = args.directory.resolve() / "ca.pem"
    tls = None if args.no_tls else make_context(ca_file)
    account = Account(args.account, args.directory)
    hosts = Hosts(account)
    account.logins.ingest_port = serve(hosts.ingest_host, tls)
    scheme = "https" if tls else "http"
    addresses = {
        "url": f"{scheme}://localhost:{serve(hosts.account_host, tls)}",
        "bucket_url": f"{scheme}://localhost:{serve(Relay(account).handle, tls)}",
        "ca_file": str(ca_file) if tls else None,
        "control": f"http://127.0.0.1:{serve(Control(account).handle, None)}",
        "account": args.account,
    }
    # Parsed SQL is many small objects, which the default would scan over and over.
    gc.freeze()
    gc.set_threshold(100_000)
    print(json.dumps(addresses), flush=True)
    sys.stdin.read()
    # Threads may be inside DuckDB, and nothing here is worth saving.
    os._exit(0)


main()
