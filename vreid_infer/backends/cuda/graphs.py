"""Records what a runtime puts on a stream as a CUDA graph, which replays it without the runtime."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vreid_infer.backends.cuda import driver
from vreid_infer.support.errors import RunError

Enqueue = Callable[[], object]  # puts one run of a network on a stream, or raises RunError


def record(resources: driver.Resources, stream: int, enqueue: Enqueue) -> Enqueue | None:
    """What replays the work of `enqueue` on the stream; None if recording it fails, or would be unsafe."""
    mode = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    driver.call("cuStreamBeginCapture", stream, mode)
    is_whole = True
    try:
        enqueue()
    except RunError:
        is_whole = False
    finally:
        failed, graph = driver.api().cuStreamEndCapture(stream)
    if int(failed):
        return None
    resources.own("cuGraphDestroy", graph)
    try:
        if not is_whole or not _free_from_the_host(resources, stream, graph):
            return None
        executable = resources.own("cuGraphExecDestroy", driver.call("cuGraphInstantiate", graph, 0))
    except RunError:
        return None
    return partial(driver.call, "cuGraphLaunch", executable, stream)


def is_recording(stream: int) -> bool:
    """Whether work on this stream now goes into a graph, and so must not be waited for."""
    return bool(int(driver.call("cuStreamIsCapturing", stream)))


def _free_from_the_host(resources: driver.Resources, stream: int, graph: Any) -> bool:
    """Give each upload in a graph its own source on the GPU. False if it needs the host for more.

    Runtimes upload small tables of sizes and addresses, from host memory that they later put to other uses.
    """
    kinds = driver.api().CUgraphNodeType
    _, _, count = driver.api().cuGraphGetNodes(graph, 0)
    for node in driver.call("cuGraphGetNodes", graph, count):
        kind = driver.call("cuGraphNodeGetType", node)
        if kind == kinds.CU_GRAPH_NODE_TYPE_HOST:
            return False
        if kind != kinds.CU_GRAPH_NODE_TYPE_MEMCPY:
            continue
        copy = driver.call("cuGraphMemcpyNodeGetParams", node)
        is_upload = not _is_on_device(copy.srcMemoryType, int(copy.srcDevice))
        if not _is_on_device(copy.dstMemoryType, int(copy.dstDevice)):
            return False
        if is_upload and copy.Height * copy.Depth > 1:
            return False
        if is_upload:
            _read_from_the_device(resources, stream, node, copy)
    return True


def _is_on_device(kind: Any, address: int) -> bool:
    api = driver.api()
    if (
        kind == api.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    ):  # the address tells; that of pageable memory is unknown
        _, kind = api.cuPointerGetAttribute(api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
    return bool(kind == api.CUmemorytype.CU_MEMORYTYPE_DEVICE)


def _read_from_the_device(resources: driver.Resources, stream: int, node: Any, copy: Any) -> None:
    table = resources.memory(copy.WidthInBytes)
    source = int(copy.srcHost or copy.srcDevice) + copy.srcXInBytes
    driver.call("cuMemcpyHtoDAsync", table, source, copy.WidthInBytes, stream)
    driver.call("cuStreamSynchronize", stream)
    copy.srcMemoryType = driver.api().CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.srcHost = 0
    copy.srcDevice = table
    copy.srcXInBytes = 0
    driver.call("cuGraphMemcpyNodeSetParams", node, copy)
