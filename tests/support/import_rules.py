"""Finds the imports that go against the order of the packages, and those that form a circle.

Every import counts: in a function, under TYPE_CHECKING, or by a name given to one of the lazy importers.
"""

import ast

import grimp

LAZY_IMPORTERS = {"__import__", "import_large", "import_module", "lazy_exports", "require"}


def import_graph(folder):
    """Of the package in this folder, whose parent must be on `sys.path`."""
    graph = grimp.build_graph(folder.name, cache_dir=None)
    for importer, path in module_files(folder).items():
        for imported in (set(_lazily_imported(path)) & graph.modules) - {importer}:
            graph.add_import(importer=importer, imported=imported)
    return graph


def module_files(folder):
    """The file of each module of the package in this folder, by the module's name."""
    parts = {path: path.relative_to(folder.parent).with_suffix("").parts for path in folder.rglob("*.py")}
    return {".".join(parts[path]).removesuffix(".__init__"): path for path in parts}


def backward_imports(graph, rows):
    """(importer, imported) wherever a package reaches one in a later row. `rows` maps each package to its number.

    A module in no package, such as the root, is as late as the latest thing that it imports.
    """

    def row_of(module):
        return rows.get(".".join(module.split(".")[:2]))

    def latest_row(module, seen=()):
        if (row := row_of(module)) is not None:
            return row
        onward = graph.find_modules_directly_imported_by(module).difference(seen)
        return max((latest_row(each, (*seen, module)) for each in onward), default=0)

    return {
        (importer, imported)
        for importer in graph.modules
        if row_of(importer) is not None
        for imported in graph.find_modules_directly_imported_by(importer)
        if latest_row(imported) > row_of(importer)
    }


def circles(graph):
    """Each largest group of modules that all lead to each other, sorted."""
    reach = {module: graph.find_upstream_modules(module) for module in graph.modules}
    groups = {frozenset({module, *(each for each in reach[module] if module in reach[each])}) for module in reach}
    return sorted(sorted(group) for group in groups if len(group) > 1)


def _lazily_imported(path):
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    constants = {
        ast.unparse(node.targets[0]): node.value.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    }
    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] in LAZY_IMPORTERS:
            for node in ast.walk(call):
                if isinstance(node, ast.Constant):
                    yield node.value
                elif isinstance(node, ast.Name):
                    yield constants.get(node.id)
