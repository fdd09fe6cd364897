# A cluster of your own Linux machines, over ssh. Edit the four lines marked "yours".
#
#   ray up cluster-lab.yaml                 from the repository's root
#   python -m sweep.launch seq=c10-k-2
#   python -m sweep.stop down=true          copies the results, verifies them, and stops Ray
#
# Each machine needs python3.11 with venv, rsync, and the public half of the key below.
# `ray up` ends any other Ray that this user runs on them. See docs/cluster.md.

cluster_name: sweep-lab
auth_mode: token

metadata:
  # The Python that sweep.launch runs on the head. This key also lets cluster=auto find the cluster.
  sweep_python: ~/clsweep/venv/bin/python
  # What a worker has at least, so that a sweep can be planned before the workers have joined.
  worker_resources: {CPU: 4, GPU: 1}  # yours

provider:
  type: local
  head_ip: 192.0.2.10  # yours; the head trains too, unless it starts with --num-cpus=0
  worker_ips: [192.0.2.11, 192.0.2.12]  # yours

auth:
  ssh_user: ubuntu  # yours
  # Ray copies this key to the head, which starts the workers with it. Make one for this alone:
  # ssh-keygen -t ed25519 -N '' -f ~/.ssh/sweep-lab
  ssh_private_key: ~/.ssh/sweep-lab

# What the nodes install. Each launch ships the code again, so an edit needs no `ray up`.
file_mounts:
  ~/clsweep/project/pyproject.toml: pyproject.toml
  ~/clsweep/project/constraints.txt: constraints.txt
  ~/clsweep/project/README.md: README.md
  ~/clsweep/project/clmodels: clmodels
  ~/clsweep/project/search_spaces: search_spaces
  ~/clsweep/project/sweep: sweep
rsync_exclude: [__pycache__]

setup_commands:
  # The lock is for machines that share a home folder.
  - test -x ~/clsweep/venv/bin/pip || flock ~/clsweep/setup.lock python3.11 -m venv ~/clsweep/venv
  - >-
    flock ~/clsweep/setup.lock ~/clsweep/venv/bin/pip install --quiet
    --constraint ~/clsweep/project/constraints.txt "$HOME/clsweep/project[pretrained]"
  # `ray down` looks for `ray` on the path. Coming last, this folder hides no other program.
  - grep -qs clsweep/venv ~/.bashrc || echo 'export PATH=$PATH:~/clsweep/venv/bin' >> ~/.bashrc

# A machine's own cuDNN is often on LD_LIBRARY_PATH. Mixed with PyTorch's, it makes every
# convolution fail, so Ray and the runs that it starts must not see that variable.
# With SSH_CLIENT set, the shell that starts each run would read ~/.bashrc and could set it again.
head_start_ray_commands:
  - ~/clsweep/venv/bin/ray stop
  # With Ray's newer autoscaler, no worker of a `local` provider ever starts.
  - >-
    unset LD_LIBRARY_PATH SSH_CLIENT; ulimit -n $(ulimit -Hn);
    RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=disabled://
    RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor ~/clsweep/venv/bin/ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ~/clsweep/venv/bin/ray stop
  - >-
    unset LD_LIBRARY_PATH SSH_CLIENT; ulimit -n $(ulimit -Hn);
    RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ~/clsweep/venv/bin/ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
