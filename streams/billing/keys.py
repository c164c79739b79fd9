"""The keys under which reports and invoices gather use."""

NONE = "(none)"
"""The key for use that has no value for the grouping, such as no team."""


class Families(dict[str, str]):
    """Gives, for any name of a cluster, the one that stands for all its names. Only twins need be stored."""

    def __missing__(self, cluster: str) -> str:
        return cluster
