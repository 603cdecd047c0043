import numpy as np
import threadpoolctl

from birchstream import Birch
from birchstream._kernels.blas import one_blas_thread


def test_the_limit_is_lifted_by_the_last_to_leave():
    def fewest():
        return min(each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas")

    Birch().fit(np.eye(3))
    with threadpoolctl.threadpool_limits(2):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert fewest() == 1
        second.__exit__(None, None, None)
        assert fewest() == 2
