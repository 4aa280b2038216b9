"""Tables and plots built from run records."""

REPORT_FORMATS = ("markdown", "csv", "json", "latex", "html")
PLOT_FORMATS = ("png", "pdf", "svg")
TABLE_NAMES = (
    "study",
    "summary",
    "rmse",
    "cold-start",
    "ranking",
    "new-users",
    "problems",
    "leaderboard",
    "other-test-sets",
    "speed",
    "dfc",
    "published",
    "baseline",
    "pairs",
    "metrics",
    "intervals",
    "solvers",
    "resources",
    "activity",
    "popularity",
)
