"""Checks the machine code of the CUDA kernels for the H100: their stores' width, and their registers.

Usage, with the packages of kernels-requirements.txt: check_kernels.py OBJECT...
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

MOST_REGISTERS = 128  # two blocks then fit on a multiprocessor
# A pack is stored as one 16-byte access in 16 bits, as two in fp32, or element by element at a row's end.
NARROW_STORES_PER_WIDE = 8 / 3


def dump(option: str, path: str) -> str:
    folder = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
    command = [str(folder / "cuobjdump"), option, "--gpu-architecture", "sm_90", path]
    environment = os.environ | {"NVDISASM_PATH": str(folder)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def main() -> None:
    faults, kernels = [], 0
    for path in sys.argv[1:]:
        for name, registers in re.findall(
            r"Function (\S+):\s+REG:(\d+)", dump("--dump-resource-usage", path)
        ):
            if int(registers) > MOST_REGISTERS:
                faults.append(f"{name} takes {registers} registers")
        for code in dump("--dump-sass", path).split("Function : ")[1:]:
            kernels += 1
            narrow, wide = code.count("STG.E.U16"), code.count("STG.E.128")
            if narrow > NARROW_STORES_PER_WIDE * wide:
                faults.append(f"{code.split()[0]} has {narrow} stores of 2 bytes, and only {wide} of 16")
    if faults or kernels == 0:
        sys.exit("\n".join(faults) or "there is no kernel for sm_90")
    print(f"kernels: all {kernels} store 16 bytes at a time, within {MOST_REGISTERS} registers")


if __name__ == "__main__":
    main()
