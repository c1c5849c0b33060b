# SPDX-License-Identifier: LGPL-2.1-or-later
"""`python -m cowshm` is the `cowshm` command."""

from _cowshm_tool import main

if __name__ == "__main__":
    main()
