"""Checks SQL that comes from outside the program.

ClickHouse's read-only mode still lets the embedded engine read and write the files of its process, so
the statement's syntax tree is checked as well.
"""

import re
from itertools import pairwise

from streams.errors import InvalidInputError
from streams.warehouse.base import Parameters, QueryError, Warehouse

MAX_SQL_BYTES = 32 * 1024
_GENERATORS = {"numbers", "values", "generate_series", "generateseries", "zeros", "view"}
_REACH_OUTSIDE = re.compile(r"file|filesystem\w*|catboostevaluate|ai[a-z]+")


def check_select(warehouse: Warehouse, sql: str, parameters: Parameters | None = None) -> None:
    """Refuse all but one SELECT that reads nothing outside ClickHouse's tables."""
    if len(sql.encode(errors="replace")) > MAX_SQL_BYTES:
        raise InvalidInputError(f"the query is longer than {MAX_SQL_BYTES // 1024} KiB")
    # Passed as a value, the text is parsed and cannot run. What parses both alone and within brackets is
    # a single query without FORMAT or OUTFILE.
    bracketed = f"SELECT * FROM (\n{sql}\n)"
    warehouse.query("SELECT formatQuery({sql:String})", {"sql": sql})
    try:
        warehouse.query("SELECT formatQuery({sql:String})", {"sql": bracketed})
    except QueryError:
        raise InvalidInputError("only one SELECT is allowed, without FORMAT or INTO OUTFILE") from None
    tree = [row["explain"].split() for row in warehouse.query(f"EXPLAIN AST {bracketed}", parameters)]
    table_functions = {
        row["name"]
        for row in warehouse.query(
            "SELECT lower(name) AS name FROM system.table_functions"
            " EXCEPT SELECT lower(name) FROM system.functions"
        )
    }
    for parent, node in pairwise(filter(None, tree)):
        if node[0] != "Function" or len(node) < 2 or (name := node[1].lower()) in _GENERATORS:
            continue
        if parent[0] == "TableExpression" or name in table_functions or _REACH_OUTSIDE.fullmatch(name):
            raise InvalidInputError(f"the function {node[1]} is not allowed: a query reads only the history")
