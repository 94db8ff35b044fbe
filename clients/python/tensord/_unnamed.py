"""What has no name gets one that tells its session, so that any process can say why it is gone."""

import re

UNNAMED = re.compile(r"(unnamed-[0-9a-f]{12}-)\d+")


def unnamed_prefix(session: str) -> str:
    return f"unnamed-{session[:12]}-"
