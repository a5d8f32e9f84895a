"""Finds a transformer's heavy work in a graph: the products of tokens with weights, and attention's two."""

import onnx_ir as ir

from vreid_infer.export.graph import add_node, array_of, cuts_patches, dims_of, inputs_of, prune, take_over

MIN_WIDTH = 32  # of a weight matrix that is worth lowering
REARRANGING_OPS = {"Reshape", "Transpose", "Slice", "Split", "Squeeze", "Unsqueeze", "Gather", "Identity"}
SCALING_OPS = {"Add", "Sub", "Mul", "Div", "Neg", "Concat"}  # biases, attention's scale, rotary positions
LIGHT_OPS = {"Add", "Mul", "Div", "Erf", "Tanh", "Sigmoid", "Relu", "Softmax", *REARRANGING_OPS}


def weight_products(graph: ir.Graph) -> list[ir.Node]:
    """The MatMul nodes that multiply tokens by a stored matrix.

    Products that prepare the pixels, such as Retinex's, are left out: they come before any layer.
    """
    in_network: set[ir.Value] = set()
    products = []
    for node in graph:
        if node.op_type in ("Conv", "LayerNormalization") or in_network.intersection(node.inputs):
            in_network.update(node.outputs)
            if node.op_type == "MatMul" and _has_tokens(inputs_of(node)[0]) and _is_matrix(node.inputs[1]):
                products.append(node)
    return products


def attention_products(graph: ir.Graph) -> list[ir.Node]:
    """The MatMul nodes whose second operand is a transformer's keys or values."""
    projected = {node.outputs[0] for node in weight_products(graph)}
    products = []
    for node in graph:
        if node.op_type in REARRANGING_OPS | SCALING_OPS and projected.intersection(node.inputs):
            projected.update(node.outputs)
        elif node.op_type == "MatMul" and node.inputs[1] in projected:
            products.append(node)
    return products


def token_work(graph: ir.Graph) -> list[ir.Node]:
    """A transformer's products, and the light nodes that read nothing else: biases, heads, softmax and GELU.

    A sum of two computed tensors is not among them, since those sums carry the tokens along.
    """
    products = {*weight_products(graph), *attention_products(graph)}
    products.update(node for node in graph if node.op_type == "Conv" and cuts_patches(node))
    results: set[ir.Value] = set()
    work = []
    for node in graph:
        data = inputs_of(node)[:1] if node.op_type in REARRANGING_OPS else inputs_of(node)
        computed = [value for value in data if not value.is_initializer()]
        is_light = node.op_type in LIGHT_OPS and not (node.op_type == "Add" and len(computed) > 1)
        if node in products or (is_light and computed and results.issuperset(computed)):
            results.update(node.outputs)
            work.append(node)
    return work


def expose_products(model: ir.Model) -> None:
    """Rewrite as MatMul each Gemm on tokens, which is how PyTorch's own attention module is exported."""
    graph = model.graph
    for gemm in [node for node in graph if _is_gemm_on_tokens(node)]:
        rows, weight, *biases = inputs_of(gemm)
        matrix = array_of(weight).T if gemm.attributes.get_int("transB", 0) else array_of(weight)
        tokens = add_node(graph, "Unsqueeze", rows, [0])
        result = add_node(graph, "Squeeze", add_node(graph, "MatMul", tokens, matrix.copy()), [0])
        take_over(gemm.outputs[0], add_node(graph, "Add", result, *biases) if biases else result)
    prune(model)


def regroup_gelus(model: ir.Model) -> None:
    """Turn x * (0.5 * y) into (x * 0.5) * y, the order in which ONNX Runtime fuses a GELU into one pass."""
    graph = model.graph
    for curve in [node for node in graph if node.op_type in ("Erf", "Tanh")]:
        if chain := _sole_readers(curve, "Add", "Mul", "Mul"):
            shifted, halved, gelu = (node.outputs[0] for node in chain)
            halves = [value for value in inputs_of(chain[1]) if value.const_value is not None]
            others = [value for value in inputs_of(chain[2]) if value is not halved]
            if halves and others:
                take_over(gelu, add_node(graph, "Mul", add_node(graph, "Mul", *others, *halves), shifted))
    prune(model)


def _sole_readers(node: ir.Node, *op_types: str) -> list[ir.Node]:
    """The nodes that follow one, if they are of these types and each alone reads the one before it."""
    chain = [node]
    for op_type in op_types:
        readers = chain[-1].outputs[0].consumers()
        if len(readers) != 1 or readers[0].op_type != op_type:
            return []
        chain.append(readers[0])
    return chain[1:]


def _has_tokens(value: ir.Value) -> bool:
    """False for one row to an image, as in a head. A shape that was not inferred counts as tokens."""
    return len(dims_of(value)) != 2


def _is_matrix(value: ir.Value | None) -> bool:
    if value is None or value.const_value is None:
        return False
    shape = value.const_value.shape.numpy()
    return len(shape) == 2 and min(shape) >= MIN_WIDTH


def _is_gemm_on_tokens(node: ir.Node) -> bool:
    """Its rows are attention's heads, put back side by side."""
    if node.op_type != "Gemm" or not _is_matrix(node.inputs[1]):
        return False
    is_plain = node.attributes.get_float("alpha", 1.0) == node.attributes.get_float("beta", 1.0) == 1
    maker = inputs_of(node)[0].producer()
    while maker and maker.op_type in ("Reshape", "Transpose"):
        maker = inputs_of(maker)[0].producer()
    follows_attention = maker is not None and maker.op_type == "MatMul"
    return is_plain and follows_attention and not node.attributes.get_int("transA", 0)
