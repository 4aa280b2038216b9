"""The public datasets that mfbench can download, and the digests that identify them."""

from dataclasses import dataclass, field, replace

from mfbench.data.ratings import USER_TEST_SET_NAME, Dataset

_MONTI_BASE_URL = (
    "https://raw.githubusercontent.com/fmonti/mgcnn/75843411c72c1a81c9c086d21cda4ec98f1d9226/Data"
)
_GROUPLENS_BASE_URL = "https://files.grouplens.org/datasets/movielens"
_MOVIELENS_TERMS = (
    "MovieLens is for research use: no commercial use, and no redistribution without GroupLens's "
    "permission (the README in the archive has the terms). Cite F. M. Harper and J. A. Konstan, "
    '"The MovieLens Datasets: History and Context", ACM TiiS 5(4), 2015.'
)
_NETFLIX_TERMS = (
    "The Netflix Prize data is for research use: no commercial use, and no redistribution without "
    "Netflix's permission (the README in the archive has the terms). Credit Netflix, and cite "
    'J. Bennett and S. Lanning, "The Netflix Prize", KDD Cup and Workshop, 2007.'
)
_MONTI_TERMS = (
    "Its authors state no licence for this data, so use it for research only and do not pass it "
    'on. Cite F. Monti, M. Bronstein and X. Bresson, "Geometric Matrix Completion with Recurrent '
    'Multi-Graph Neural Networks", NeurIPS 2017.'
)
_NCF_URL = (
    "https://github.com/hexiangnan/neural_collaborative_filtering/archive/"
    "4aab159e81c44b062c091bdaed0ab54ac632371f.zip"
)
_NCF_TERMS = _MOVIELENS_TERMS + (
    ' For the split, cite X. He et al., "Neural Collaborative Filtering", WWW 2017.'
)
_LIGHTGCN_URL = (
    "https://github.com/kuandeng/LightGCN/archive/b067ec05f16a24e0e1efe63cd82385f0c469af20.zip"
)
_LIGHTGCN_TERMS = (
    "Its authors state no licence for this data, so use it for research only and do not pass it "
    'on. Cite X. Wang et al., "Neural Graph Collaborative Filtering", SIGIR 2019, and X. He et '
    'al., "LightGCN", SIGIR 2020.'
)


@dataclass(frozen=True)
class DatasetInfo:
    """The download URL, licence and pinned digests of a catalogue dataset."""

    url: str
    n_ratings: int
    archive_digest: str
    """The digest of the official archive, as `algorithm:hex`."""
    member_digests: dict[str, str] = field(default_factory=dict)
    """MD5 digests of the archive's rating files. The first is required; the others are optional."""
    license_terms: str = _MOVIELENS_TERMS
    content_digests: dict[str, str] = field(default_factory=dict)
    """The result of `Dataset.compute_content_digests` for any copy of the same ratings."""
    is_matlab: bool = False
    """Whether the data is in the MATLAB format of Monti et al., which has no timestamps."""
    split_files: tuple[str, ...] = ()
    """For a paper's fixed split, the path suffixes of its training set, test set and negatives.
    Its archive is a repository snapshot, which has no stable digest."""


CATALOGUE = {
    "movielens-100k": DatasetInfo(
        f"{_GROUPLENS_BASE_URL}/ml-100k.zip",
        100_000,
        "sha256:50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
        {
            "u.data": "6e47046882bad158b0efbb84cd5cb987",
            "u1.test": "62d5d837e7c8e36550cc956b09c2ecc8",
            "u2.test": "1951a71b7e1f4ed254508007fa2f6b70",
            "u3.test": "cb3e4d0a9152041772285232ca002d4f",
            "u4.test": "328acfca94e85d01b1d7e92c7d73df3b",
            "u5.test": "bec898f7091dba3b7bdf793d1998d2d6",
            "ua.test": "52e5d0355092dc1596899855b220508f",
            "ub.test": "5292d1e388d156aa0c19c384cdf35aca",
        },
        content_digests={
            "ratings": "f8fb3e2783aea3c6a61ba499f9d9f979",
            "times": "7e1ba1af618ed4a93a68bd8381cbdfb1",
            "u1": "a1c9a826aebacdd6a51a6d9321f3e4b6",
            "u2": "17fc751a8cd940e73e25773bc946fca9",
            "u3": "af42f7c434347321b17e807bccb92189",
            "u4": "8df82d46581fdadb93fff4ec8b0cd08d",
            "u5": "57550feb1351a7a62ddc659f58d89236",
            "ua": "39c44ba17bdf14dad3a8ea88e6c99f23",
            "ub": "b185cba5d17cd409b83e7c733efddc34",
        },
    ),
    "movielens-1m": DatasetInfo(
        f"{_GROUPLENS_BASE_URL}/ml-1m.zip",
        1_000_209,
        "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
        {"ratings.dat": "a89aa3591bc97d6d4e0c89459ff39362"},
        content_digests={
            "ratings": "3b8649d3743eb5c128208abcb79584d1",
            "times": "1b15be66cd13b574b46fe07a6da12ba3",
        },
    ),
    "movielens-10m": DatasetInfo(
        f"{_GROUPLENS_BASE_URL}/ml-10m.zip",
        10_000_054,
        "md5:ce571fd55effeba0271552578f2648bd",
        {"ratings.dat": "3f317698625386f66177629fa5c6b2dc"},
        content_digests={"ratings": "69ad320c774fd5e865e984ed56eb207a"},
    ),
    "movielens-20m": DatasetInfo(
        f"{_GROUPLENS_BASE_URL}/ml-20m.zip",
        20_000_263,
        "sha256:96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    ),
    "movielens-25m": DatasetInfo(
        f"{_GROUPLENS_BASE_URL}/ml-25m.zip",
        25_000_095,
        "sha256:8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    ),
    "movielens-32m": DatasetInfo(
        f"{_GROUPLENS_BASE_URL}/ml-32m.zip", 32_000_204, "md5:d472be332d4daa821edc399621853b57"
    ),
    "movielens-latest-small": DatasetInfo(  # the edition of September 2018
        f"{_GROUPLENS_BASE_URL}/ml-latest-small.zip",
        100_836,
        "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
        {"ratings.csv": "325a6f09399d1c45671f187505e1a100"},
        content_digests={
            "ratings": "39a5a02f9979df01d20ab342da3cb5db",
            "times": "c6564459830f3db10170dee4455b3fc6",
        },
    ),
    "douban": DatasetInfo(
        f"{_MONTI_BASE_URL}/douban/training_test_dataset.mat",
        136_891,
        "sha256:1f4476321cbfe0f606e7e35d0695ca15447a1b0b2c811df130109b6cb9a067ae",
        license_terms=_MONTI_TERMS,
        content_digests={
            "ratings": "6761a5ebda55f79366f552dc86903b90",
            "test": "f0ac808d81c1f77fd8d751f5808e85f5",
        },
        is_matlab=True,
    ),
    "flixster": DatasetInfo(
        f"{_MONTI_BASE_URL}/flixster/training_test_dataset_10_NNs.mat",
        26_173,
        "sha256:8b07e0387edfe7ffdccead2826bb3844ddbd9e6a8ccba264ce81a3b59b273197",
        license_terms=_MONTI_TERMS,
        content_digests={
            "ratings": "81cbe51e50e3d6e68a3ab84863c0d62b",
            "test": "52bcda38a5e1168a2decde5ac83dc37c",
        },
        is_matlab=True,
    ),
    "ncf-ml-1m": DatasetInfo(
        _NCF_URL,
        1_000_209,
        "",
        license_terms=_NCF_TERMS,
        content_digests={
            "ratings": "548770334bc29e70ffd65a0f71337920",
            "test": "55637cc40ca9b2651a0fe4b2472b3682",
            "negatives": "8283bf95886e684b4bfd803c5175a6b8",
            "times": "acc745cc394f75e0d1c990881f0e8951",
        },
        split_files=("ml-1m.train.rating", "ml-1m.test.rating", "ml-1m.test.negative"),
    ),
    "gowalla": DatasetInfo(
        _LIGHTGCN_URL,
        1_027_370,
        "",
        license_terms=_LIGHTGCN_TERMS,
        content_digests={
            "ratings": "79367166cd537507143e2a6edfef8e99",
            "test": "c10dd61b5c0e0649f0412d4137012d2d",
        },
        split_files=("gowalla/train.txt", "gowalla/test.txt"),
    ),
    "yelp2018": DatasetInfo(
        _LIGHTGCN_URL,
        1_561_406,
        "",
        license_terms=_LIGHTGCN_TERMS,
        content_digests={
            "ratings": "b1da51d356074c44b23bbf40731a2e17",
            "test": "ee88e3345c638a1f5f13420bcd64ef92",
        },
        split_files=("yelp2018/train.txt", "yelp2018/test.txt"),
    ),
    "netflix": DatasetInfo(
        "https://archive.org/download/nf_prize_dataset.tar/nf_prize_dataset.tar.gz",
        100_480_507,
        "md5:a8f23d2d76461211c6b4c0ca6df2547d",
        {
            "training_set.tar": "0098ee8997ffda361a59bc0dd1bdad8b",
            "probe.txt": "ed843ae92adbc70db64edbf825024514",
        },
        _NETFLIX_TERMS,
        content_digests={
            "ratings": "75715513c25c1ad553eea53012071532",
            "probe": "f665c394057afa21e655925141ce72e1",
            "times": "35f830c5a0764e48ea7ac96dccab9622",
        },
    ),
}


def identify_edition(dataset: Dataset) -> Dataset:
    """Set `edition` and `flag` if the ratings and test sets match those of a catalogue dataset."""
    for name, info in CATALOGUE.items():
        if not info.content_digests or info.n_ratings != len(dataset.ratings):
            continue
        digests = dataset.compute_content_digests()
        mismatched_keys = {key for key in digests if digests[key] != info.content_digests.get(key)}
        if not mismatched_keys <= {"times", USER_TEST_SET_NAME}:
            continue
        flag = ""
        if "times" in mismatched_keys:
            flag = "timestamps unverified"
        elif "times" not in digests and not (info.is_matlab or info.split_files):
            flag = "no timestamps"
        return replace(dataset, edition=name, flag=flag)
    return dataset
