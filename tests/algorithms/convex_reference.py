"""The cvxpy reference implementation for the tests of the convex solvers."""

import cvxpy as cp


def solve_with_cvxpy(objective, residuals, penalty, delta):
    """Minimise `objective`, set the cvxpy variables' values, and return the optimal value.

    `residuals` are penalised if `penalty` is set, bounded in norm if `delta` is, and else zero.
    """
    constraints = []
    if penalty:
        objective = objective + cp.sum_squares(residuals) / (2 * penalty)
    elif delta:
        constraints.append(cp.norm(residuals) <= delta)
    else:
        constraints.append(residuals == 0)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(cp.SCS, eps=1e-8)
    return problem.value
