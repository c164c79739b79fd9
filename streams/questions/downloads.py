"""Reports as the CSV that the command line prints."""

from streams.questions.accounting import Grouping, UsageGrouping
from streams.questions.base import Export

usage_csv = Export("downloads", "/api/v1/usage/csv", UsageGrouping, "text/csv")
waste_csv = Export("downloads", "/api/v1/waste/csv", Grouping, "text/csv")
