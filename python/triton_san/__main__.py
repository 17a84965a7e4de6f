import sys

from triton_san.cli.main import main

sys.exit(main())
