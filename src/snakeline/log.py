"""The logger of all that snakeline itself has to say."""

import logging

log = logging.getLogger("snakeline")
