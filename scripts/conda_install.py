"""Unpack one conda-forge package, without its dependencies, on a machine that has no conda.

usage: conda_install.py PREFIX NAME=VERSION
"""

import asyncio
import os
import sys

from rattler import Gateway, MatchSpec, Platform, install


async def unpack(prefix: str, spec: str) -> None:
    found = await Gateway().query(
        ["conda-forge"], [Platform.current()], [MatchSpec(spec)], recursive=False
    )
    records = [record for source in found for record in source]
    if not records:
        sys.exit(f"conda-forge has no {spec} for this platform")
    await install([max(records, key=lambda r: r.build_number)], prefix, show_progress=False)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(unpack(sys.argv[1], sys.argv[2]))
    os._exit(0)  # rattler's threads can crash the interpreter's orderly shutdown.
