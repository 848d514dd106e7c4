"""The official MCP client, driven over loopback so that one interpreter serves every test.

It prints its port, and ends with its standard input. Each connection is one client of one server. Its first
line starts that server, and each later one is answered by a line:

    {"list": true}                 the tools
    {"calls": [[tool, arguments]]} their results, called at once
    {"changes": true}              how many tools/list_changed have come
"""

import asyncio
import contextlib
import json
import sys

from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ToolListChangedNotification


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def call(client, tool, arguments):
    try:
        return plain(await client.call_tool(tool, arguments))
    except MCPError as error:
        return {"protocolError": str(error)}


async def converse(reader, writer):
    def answer(value):
        writer.write(json.dumps(value).encode() + b"\n")

    changes, strays = [], []

    async def on_message(message):
        if isinstance(message, ToolListChangedNotification):
            changes.append(message)
        elif isinstance(message, Exception):
            strays.append(str(message))

    start = json.loads(await reader.readline())
    server = StdioServerParameters(**start["server"])
    with contextlib.closing(writer):
        async with contextlib.AsyncExitStack() as stack:
            client = Client(server, mode=start["mode"], message_handler=on_message)
            await stack.enter_async_context(client)
            if start["mode"] != "legacy":
                await stack.enter_async_context(client.listen(tools_list_changed=True))
            answer(client.protocol_version)
            # A test that ends its server may leave an answer unread.
            stack.enter_context(contextlib.suppress(ConnectionError))
            while line := await reader.readline():
                order = json.loads(line)
                if "list" in order:
                    result = [plain(tool) for tool in (await client.list_tools()).tools]
                elif "calls" in order:
                    result = await asyncio.gather(*(call(client, *it) for it in order["calls"]))
                else:
                    result = len(changes)
                answer({"notProtocol": strays} if strays else result)


async def main():
    server = await asyncio.start_server(converse, "127.0.0.1", 0, limit=1 << 24)
    print(server.sockets[0].getsockname()[1])
    await asyncio.to_thread(sys.stdin.read)
    # The last clients are still stopping their servers.
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


asyncio.run(main())
