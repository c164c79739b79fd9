"""Checks SQL that comes from outside the program.

ClickHouse's read-only mode still lets the embedded engine read and write the files of its process, so
the statement's syntax tree is checked as well.
"""

from itertools import pairwise

from streams.errors import InvalidInputError
from streams.warehouse.backends.connection import Connection
from streams.warehouse.base import Parameters, QueryError

MAX_SQL_BYTES = 32 * 1024
_SYNTAX_ERROR = 62
_GENERATORS = {"numbers", "values", "generate_series", "generateseries", "zeros", "view"}
_REACH_OUTSIDE = """
    SELECT lower(name) FROM system.functions
    WHERE match(name, '^(file|filesystem.*|catboostEvaluate|ai[A-Z].*)$')"""
_TABLE_FUNCTIONS = (
    "SELECT lower(name) FROM system.table_functions EXCEPT SELECT lower(name) FROM system.functions"
)


def check_select(connection: Connection, sql: str, parameters: Parameters | None) -> None:
    if len(sql.encode(errors="replace")) > MAX_SQL_BYTES:
        raise InvalidInputError(f"the query is longer than {MAX_SQL_BYTES // 1024} KiB")
    # Passed as a value, the text is parsed and cannot run. What parses both alone and within brackets is
    # a single query without FORMAT or OUTFILE.
    bracketed = f"SELECT * FROM (\n{sql}\n)"
    connection.run("SELECT formatQuery({sql:String})", {"sql": sql})
    try:
        connection.run("SELECT formatQuery({sql:String})", {"sql": bracketed})
    except QueryError as error:
        if error.code != _SYNTAX_ERROR:
            raise
        raise InvalidInputError("only one SELECT is allowed, without FORMAT or INTO OUTFILE") from None
    table_functions = connection.run(_TABLE_FUNCTIONS).decode().split()
    tree = connection.run(f"EXPLAIN AST {bracketed}", parameters).decode(errors="replace")
    outside = connection.run(_REACH_OUTSIDE).decode().split()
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
