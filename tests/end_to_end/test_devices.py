def test_auto_takes_the_first_that_works_and_says_why(project, opencl):
    project.blur()
    run = project.tune("--halide-device=auto", CUDA_VISIBLE_DEVICES="")
    run.expect(0, "device opencl", "auto: the first that works", "cuda is not available")
    assert "opencl" in run.row("manual")["target"]


def test_a_missing_device_says_what_is_missing(project, opencl):
    project.tune(opencl, OCL_ICD_VENDORS=str(project.folder)).expect(4, "apt install pocl-opencl-icd")
    project.tune(opencl, HL_GPU_DEVICE="99").expect(4, "no OpenCL device matches HL_GPU_DEVICE=99")
    project.tune("--halide-device=cuda", CUDA_VISIBLE_DEVICES="").expect(4, "The device cuda is not available")
    project.tune("--halide-device=cpu", "--halide-target=host-opencl").expect(4, "is for opencl, but the device is cpu")


def test_a_missing_compiler_is_named(project):
    project.tune(PATH="/nowhere").expect(4, "needs a C compiler", "apt install gcc")
    project.tune(CC="no-such-cc").expect(4, "CC=no-such-cc was not found")


def test_like_devices_share_the_work_and_a_race_stays_on_one(project, opencl):
    project.blur()
    spy = """
        import os
        from pytest_halide_tune.executor.local.children import ChildProcesses

        run = ChildProcesses.run
        def noting(self, job, limits, environment, *rest):
            final = any("manual" in group.entrants for group in getattr(job, "groups", ()))
            with open("jobs.log", "a") as log:
                print(type(job).__name__ + "Final" * final, environment.get("HL_GPU_DEVICE"), file=log)
            return run(self, job, limits, environment, *rest)
        ChildProcesses.run = noting
    """
    project.write("conftest.py", spy)
    project.tune(opencl, "--halide-devices=all", POCL_DEVICES="pthread basic").expect(0, "is left out: it is unlike")
    (project.folder / "jobs.log").unlink()
    options = ["--halide-devices=0,1", "--halide-autoschedulers=Li2018,Mullapudi2016", "--halide-edits=2"]
    run = project.tune(opencl, *options, POCL_DEVICES="pthread pthread").expect(0, "(devices 0, 1)")
    jobs = [line.split() for line in (project.folder / "jobs.log").read_text().splitlines()]
    for kind in ("VerifyJob", "ScreenJob"):
        assert {gpu for job, gpu in jobs if job.replace("Worker", "Screen") == kind} == {"0", "1"}
    assert {int(gpu) for job, gpu in jobs if job.endswith("Final")} == {row["device_index"] for row in run.rows}
    assert len({row["device_index"] for row in run.rows}) == 1

    project.tune("--halide-devices=7", CUDA_VISIBLE_DEVICES="").expect(4, "there is no opencl device 7. There are: 0")
    project.tune("--halide-devices=0", "--halide-device=cpu").expect(4, "chooses among GPUs")


def test_a_gpu_that_is_killed_is_restarted(project, opencl):
    project.blur()
    killer = """
        import os, signal
        from pytest_halide_tune.executor.local import children, process

        resident, run, doomed = process._resident_bytes, children.ChildProcesses.run, ["ReportingJob", "VerifyJob"]
        def running(self, job, *arguments):
            name = type(job).__name__
            kill = lambda pid: doomed.remove(name) or os.kill(pid, signal.SIGKILL) or 0
            process._resident_bytes = kill if name in doomed else resident
            return run(self, job, *arguments)
        children.ChildProcesses.run = running
        def pytest_unconfigure(): print("still to kill:", doomed)
    """
    project.write("conftest.py", killer)
    project.environment = project.environment | {"NO_SHORTCUTS": "1"}
    run = project.tune(opencl, "--halide-devices=0,1", POCL_DEVICES="pthread pthread").expect(0, "still to kill: []")
    assert run.verdicts == {"manual": "new"}
