"""unpack_conda.py LIST FOLDER: downloads the conda-forge packages that LIST pins, and unpacks them into FOLDER."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Channel, Client
from rattler.package_streaming import download_and_extract


async def unpack(pins: Path, folder: Path) -> None:
    channel = Channel("conda-forge").base_url.rstrip("/")
    client = Client.default_client()
    for line in pins.read_text().splitlines():
        if line and not line.startswith("#"):
            pinned_sum, package = line.split()
            print(f"Downloading {package}", flush=True)
            found_sum, _ = await download_and_extract(client, f"{channel}/{package}", folder)
            if found_sum.hex() != pinned_sum:
                sys.exit(f"{package} has the SHA-256 sum {found_sum.hex()}, not {pinned_sum}.")


if __name__ == "__main__":
    asyncio.run(unpack(Path(sys.argv[1]), Path(sys.argv[2])))
    os._exit(0)  # rattler's threads may crash a Python that shuts down in the usual way just after a download
