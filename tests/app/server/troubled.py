"""An application for the workers' processes that can hang or die."""

import os

from starlette.responses import Response


def application():
    async def answer(scope, receive, send):
        while scope["path"] == "/forever":
            pass
        if scope["path"] == "/die":
            os._exit(1)
        await Response(str(os.getpid()))(scope, receive, send)

    return answer
