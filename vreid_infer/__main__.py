import sys

from vreid_infer.cli import main

sys.exit(main())
