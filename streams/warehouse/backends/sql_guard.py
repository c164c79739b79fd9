"""Checks SQL that comes from outside the program.

ClickHouse's read-only mode still lets the embedded engine read and write the files of its process, so
the statement's syntax tree is checked as well.
"""

from itertools import pairwise
from typing import Any

from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import DatabaseError

from streams.errors import InvalidInputError

MAX_SQL_BYTES = 32 * 1024
_SYNTAX_ERROR = 62
_GENERATORS = {"numbers", "values", "generate_series", "generateseries", "zeros", "view"}
_REACH_OUTSIDE = """
    SELECT lower(name) FROM system.functions
    WHERE match(name, '^(file|filesystem.*|catboostEvaluate|ai[A-Z].*)$')"""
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
    outside = client.raw_query(_REACH_OUTSIDE).decode().split()
    for parent, (kind, name, *_) in pairwise(
        [*line.split(), ""] for line in tree.split("\n") if line.strip()
    ):
        if kind == "ColumnsApplyTransformer":  # The tree does not say which function it applies.
            raise InvalidInputError("APPLY is not allowed: name each column")
        reads_table = kind == "Function" and (
            parent[0] == "TableExpression" or name.lower() in table_functions
        )
        # A function can also be passed by its bare name, as in arrayMap.
        reads_outside = kind in ("Function", "Identifier") and name.lower() in outside
        if reads_outside or (reads_table and name.lower() not in _GENERATORS):
            raise InvalidInputError(f"the function {name} is not allowed: a query reads only the history")
