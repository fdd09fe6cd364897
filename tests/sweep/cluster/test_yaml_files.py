"""The two cluster files, against Ray's schema and botocore's model of EC2. Nothing is called."""

import json
import os
import re
import subprocess
import sys
import tomllib
from importlib import metadata

import botocore.session
import jsonschema
import pytest
from botocore.validate import validate_parameters

from sweep.cluster.config import ClusterConfig
from sweep.keys.settings import Scheduling
from sweep.plan.machines import Slots, plan_slots
from tests.sweep.cluster.lab import ROOT, write_program

FILES = {name: ClusterConfig.read(ROOT / name) for name in ("cluster.yaml", "cluster-lab.yaml")}
AWS, LAB = (config.content for config in FILES.values())
each_file = pytest.mark.parametrize("content", [AWS, LAB], ids=list(FILES))


@each_file
def test_rays_schema_knows_every_field(content):
    path = metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    schema = json.loads(path.read_text())
    schema["properties"]["provider"]["additionalProperties"] = False  # Ray lets a typo pass here
    jsonschema.validate(content, schema)


def unknown_choices(value, shape):
    """botocore checks names and types, and leaves the values of enumerations to the service."""
    if isinstance(value, dict):
        return [bad for key in value for bad in unknown_choices(value[key], shape.members[key])]
    if isinstance(value, list):
        return [bad for item in value for bad in unknown_choices(item, shape.member)]
    return [value] if getattr(shape, "enum", None) and value not in shape.enum else []


@pytest.fixture(scope="module")
def run_instances():
    model = botocore.session.Session().get_service_model("ec2")
    return model.operation_model("RunInstances").input_shape


@pytest.mark.parametrize("kind", AWS["available_node_types"])
def test_ec2_would_take_the_node_config(kind, run_instances):
    node = AWS["available_node_types"][kind]["node_config"]
    validate_parameters({**node, "MinCount": 1, "MaxCount": 1}, run_instances)
    assert unknown_choices(node, run_instances) == []
    assert unknown_choices({**node, "InstanceType": "g6.xlarg"}, run_instances) == ["g6.xlarg"]


@each_file
def test_the_token_is_demanded_and_the_dashboard_stays_on_loopback(content):
    assert content["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in content["head_start_ray_commands"][-1]
    assert "security_group" not in content["provider"]  # it could only open more ports


@each_file
def test_the_nodes_get_all_that_the_package_is_built_from_at_the_tested_versions(content):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", "constraints.txt", project["project"]["readme"]}
    needed |= {*wheel["packages"], *wheel["force-include"]}
    assert content["file_mounts"] == {f"~/clsweep/project/{name}": name for name in needed}

    setup = " ".join(content["setup_commands"])
    assert '~/clsweep/project/constraints.txt "$HOME/clsweep/project[pretrained]"' in setup
    constraints = (ROOT / "constraints.txt").read_text()
    assert re.search(r"python ?(3\.\d+)", setup)[1] == re.search(r"Python (3\.\d+)", constraints)[1]
    assert re.search(r"^ray==", constraints, re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux", reason="The command is for GNU sed.")
def test_the_head_swaps_only_the_images_name_for_its_id(tmp_path):
    file = tmp_path / "ray_bootstrap_config.yaml"
    file.write_text(json.dumps(AWS))
    script = "cloud-init() { echo ami-0123; }; " + AWS["head_setup_commands"][0]
    subprocess.run(["bash", "-c", script], env=os.environ | {"HOME": str(tmp_path)}, check=True)
    name = AWS["available_node_types"]["gpu"]["node_config"]["ImageId"]
    assert file.read_text() == json.dumps(AWS).replace(name, "ami-0123")


def library_path_of_ray(home, script):
    """Run a recipe on a machine that has its own cuDNN, with a `ray` that only shows the path."""
    for library in ("cuda/libcudnn_ops.so.9", "blas/libcublasLt.so.13", "python/libpython3.so"):
        write_program(home / library, "")
    programs = home / "clsweep/venv/bin"
    # Ray starts each worker through bash, which reads ~/.bashrc if it seems to be run by ssh.
    write_program(programs / "ray", "#!/bin/sh\nSHLVL=0 exec bash -c 'echo $LD_LIBRARY_PATH'")
    write_program(home / ".bashrc", f"export LD_LIBRARY_PATH={home}/cuda")
    write_program(programs / "srun", '#!/bin/sh\nexec "$@"')
    write_program(programs / "scontrol", "#!/bin/sh\necho node")
    write_program(home / ".venv/bin/activate", "")
    env = {
        "HOME": str(home),
        "SSH_CLIENT": "192.0.2.2 50000 22",
        "PATH": f"{programs}:{os.defpath}",
        "LD_LIBRARY_PATH": f"{home}/cuda:{home}/python:{home}/blas",
    }
    command = ["bash", "--norc", "-c", script]
    return subprocess.check_output(command, input="", cwd=home, env=env, text=True).strip()


@each_file
@pytest.mark.parametrize("node", ["head", "worker"])
def test_ray_starts_without_the_machines_own_cudnn(content, node, tmp_path):
    assert library_path_of_ray(tmp_path, content[f"{node}_start_ray_commands"][-1]) == ""


def test_the_slurm_recipe_drops_other_cuda_libraries_and_keeps_pythons(tmp_path):
    manual = (ROOT / "docs/cluster.md").read_text()
    recipe = re.search(r"#!/bin/bash\n#SBATCH.*?(?=```)", manual, re.DOTALL)[0]
    assert library_path_of_ray(tmp_path, recipe) == f"{tmp_path}/python"


def test_the_lab_and_aws_files_are_found_by_auto():
    assert all(config.is_for_sweeps for config in FILES.values())


def test_spot_gpu_workers_scale_from_zero_and_take_four_runs_each():
    gpu = AWS["available_node_types"]["gpu"]
    assert gpu["min_workers"] == 0
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    node_types = FILES["cluster.yaml"].node_types(live=[{"memory": 1e9}])
    assert plan_slots(node_types, Scheduling(), "auto") == Slots(4 * AWS["max_workers"], 0.25)


@pytest.mark.parametrize(
    ("live", "promised", "cores"),
    [
        ([2], {"CPU": 4}, [(2, 1), (4, 2)]),
        ([2, 8], {"CPU": 4}, [(2, 1), (8, 1), (4, 1)]),
        ([2, 8, 8], None, [(2, 1), (8, 1), (8, 1)]),
        ([2, 8], None, []),
    ],
)
def test_a_lab_counts_on_absent_workers_as_its_file_describes_them(live, promised, cores):
    config = ClusterConfig(LAB | {"metadata": {"worker_resources": promised}})
    node_types = config.node_types([{"CPU": count} for count in live])
    assert [(kind["CPU"], kind["count"]) for kind in node_types] == cores
