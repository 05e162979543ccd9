"""python -m llmchat"""

import sys

from llmchat.cli.main import main

sys.exit(main())
