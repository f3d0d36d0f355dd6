"""What real servers answered, kept in `data/exchanges`, and two servers on loopback that record and replay it."""

import json
from pathlib import Path

import aiohttp
from aiohttp import web

from fake_server import FakeServer, failure
from fakes import DATA

EXCHANGES = DATA / "exchanges"


def request_key(path, body):
    return json.dumps([path, body], sort_keys=True)


def read_exchanges(name):
    lines = (EXCHANGES / f"{name}.jsonl").read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in lines if line]


class Replayer(FakeServer):
    """It answers only the very requests that were recorded, since only those are known to work."""

    def __init__(self, name):
        super().__init__()
        self.exchanges = {
            request_key(exchange["path"], exchange["body"]): exchange for exchange in read_exchanges(name)
        }
        self.unknown = []

    async def _handle(self, request):
        body = await request.json() if request.method == "POST" else None
        self.seen.append((request.path_qs, body))
        exchange = await self._exchange(request, body)
        if exchange is None:
            self.unknown.append((request.path_qs, body))
            return failure(501, "this request was never recorded; run scripts/test-servers with RECORD=1")
        return web.Response(status=exchange["status"], text=exchange["reply"], content_type=exchange["type"])

    async def _exchange(self, request, body):
        return self.exchanges.get(request_key(request.path_qs, body))


class Recorder(Replayer):
    """It asks a real server what it has not asked before. Headers, and so keys, are not kept."""

    def __init__(self, upstream_url, key):
        FakeServer.__init__(self)
        self.exchanges, self.unknown = {}, []
        self._upstream_url, self._headers = upstream_url, {"Authorization": f"Bearer {key}"} if key else {}

    async def _exchange(self, request, body):
        key, url = request_key(request.path_qs, body), self._upstream_url + request.path_qs
        if key not in self.exchanges:
            async with aiohttp.request(request.method, url, json=body, headers=self._headers) as response:
                text = (await response.read()).decode(errors="replace").replace(str(Path.home()), "~")
            reply = {"status": response.status, "type": response.content_type, "reply": text}
            self.exchanges[key] = {"path": request.path_qs, "body": body, **reply}
        return self.exchanges[key]

    def save(self, name):
        EXCHANGES.mkdir(exist_ok=True)
        lines = (json.dumps(self.exchanges[key], ensure_ascii=False) + "\n" for key in sorted(self.exchanges))
        (EXCHANGES / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
