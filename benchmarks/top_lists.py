"""Compare mfbench with implicit at computing every user's top 10 from the same factors.

Prints Markdown. Requires MovieLens 10M, Gowalla and the `peers` extra:
python benchmarks/top_lists.py
"""

import timeit

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import mfbench


def compare_with_implicit(dataset_name: str) -> list[str]:
    dataset = mfbench.load(dataset_name)
    predictor = mfbench.fit(dataset, "ials", params={"epochs": 2})
    shape = (len(predictor.user_ids), len(predictor.item_ids))
    ratings = dataset.ratings
    ones = np.ones(len(ratings), np.float32)
    interactions = csr_matrix((ones, (ratings.users, ratings.items)), shape)
    peer_model = AlternatingLeastSquares(factors=128)
    peer_model.user_factors = predictor.model.user_factors
    peer_model.item_factors = predictor.model.item_factors

    def recommend_with_mfbench() -> np.ndarray:
        return np.concatenate([batch.items for batch in predictor.recommend_all(10)])

    def recommend_with_implicit() -> np.ndarray:
        return peer_model.recommend(np.arange(shape[0]), interactions, 10)[0].ravel()

    seconds = min(timeit.repeat(recommend_with_mfbench, number=1, repeat=3))
    peer_durations = []
    for blas_threads in 1, None:
        with threadpool_limits(blas_threads, "blas"):
            peer_durations += timeit.repeat(recommend_with_implicit, number=1, repeat=2)
    peer_seconds = min(peer_durations)
    agreement = np.mean(recommend_with_mfbench() == recommend_with_implicit())
    return [
        dataset_name,
        f"{peer_seconds:.2f} s",
        f"{seconds:.2f} s",
        f"{peer_seconds / seconds:.1f}x",
        f"{agreement:.2%}",
    ]


def main() -> None:
    rows = [compare_with_implicit(name) for name in ("movielens-10m", "gowalla")]
    header = ["Dataset", "implicit", "mfbench", "Speedup", "Same item at the same rank"]
    print(tabulate(rows, header, "github"))


if __name__ == "__main__":
    main()
