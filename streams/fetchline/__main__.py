import sys

from fetchline.cli.main import main

sys.exit(main())
