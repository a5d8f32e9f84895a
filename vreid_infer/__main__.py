"""`python -m vreid_infer` is the `vreid` command."""

import sys

from vreid_infer.cli.entry import main

sys.exit(main())
