"""Checks SQL that comes from outside the program.

ClickHouse's read-only mode still lets the embedded engine read and write the files of its process, so
the statement's syntax tree is checked as well.
"""

import re
from itertools import pairwise
from typing import Any

from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import DatabaseError

from streams.errors import InvalidInputError

MAX_SQL_BYTES = 32 * 1024
_SYNTAX_ERROR = 62
_GENERATORS = {"numbers", "values", "generate_series", "generateseries", "zeros", "view"}
_REACH_OUTSIDE = re.compile(r"file|filesystem\w*|catboostevaluate|ai[a-z]+")
_TABLE_FUNCTIONS = (
    "SELECT lower(name) FROM system.table_functions EXCEPT SELECT lower(name) FROM system.functions"
)


def check_select(client: Client, sql: str, parameters: dict[str, Any]) -> None:
    if len(sql.encode(errors="replace")) > MAX_SQL_BYTES:
        raise InvalidInputError(f"the query is longer than {MAX_SQL_BYTES // 1024} KiB")
    # Passed as a value, the text is parsed and cannot run. What parses both alone and within brackets is
    # a single query without FORMAT or OUTFILE.
    bracketed = f"SELECT * FROM (\n{sql}\n)"
    client.raw_query("SELECT formatQuery({sql:String})", {"sql": sql})
    try:
        client.raw_query("SELECT formatQuery({sql:String})", {"sql": bracketed})
    except DatabaseError as error:
        if error.code != _SYNTAX_ERROR:
            raise
        raise InvalidInputError("only one SELECT is allowed, without FORMAT or INTO OUTFILE") from None
    table_functions = client.raw_query(_TABLE_FUNCTIONS).decode().split()
    tree = client.raw_query(f"EXPLAIN AST {bracketed}", parameters).decode(errors="replace")
    for parent, node in pairwise(line.split() for line in tree.split("\n") if line.strip()):
        if node[0] != "Function" or len(node) < 2 or (name := node[1].lower()) in _GENERATORS:
            continue
        if parent[0] == "TableExpression" or name in table_functions or _REACH_OUTSIDE.fullmatch(name):
            raise InvalidInputError(f"the function {node[1]} is not allowed: a query reads only the history")
