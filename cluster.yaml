# An autoscaling cluster on AWS: a small head, and spot GPU workers that exist only while runs wait.
#
#   ray up cluster.yaml                     from the repository's root
#   python -m sweep.launch seq=c10-k-2
#   python -m sweep.stop down=true          copies the results, verifies them, and shuts it down
#
# Results are saved in a private S3 bucket, so they outlive `ray down` and a replaced head. It costs
# about $0.02 per GB a month until you empty it.
# docs/cluster.md says how, and what the account needs first. This file has never run on AWS.

cluster_name: sweep
max_workers: 8  # the limit on the bill; each takes 4 vCPUs of the "G and VT Spot" quota
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token

metadata:
  # The Python that sweep.launch runs on the head. This key also lets cluster=auto find the cluster.
  sweep_python: ~/clsweep/venv/bin/python

provider:
  # Ray's own AWS provider, which also makes the bucket and a narrow role for the head, and saves
  # the results before it deletes a head. Ray warns of two "empty legacy fields" that it adds itself.
  type: external
  module: sweep.cluster.provider.Aws
  region: us-west-2
  cache_stopped_nodes: false  # terminate nodes, so that you stop paying for their disks
  # Ray's security group admits ssh from anywhere, and nothing else from outside. To admit only
  # your own addresses, make a group (docs/cluster.md has the commands) and give it to both node
  # types as `SecurityGroupIds: [sg-...]`. `IpPermissions` here could only add to Ray's rules.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it drives the sweep and keeps the results; no run trains here
    node_config:
      InstanceType: m6i.xlarge
      # The newest Ubuntu 24.04 image with NVIDIA's driver, in whichever region.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge  # one L4 of 24 GB
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}  # leave this line out for on-demand workers
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 120, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

# What the nodes install. Each launch ships the code again, so an edit needs no `ray up`.
file_mounts:
  ~/clsweep/project/pyproject.toml: pyproject.toml
  ~/clsweep/project/constraints.txt: constraints.txt
  ~/clsweep/project/README.md: README.md
  ~/clsweep/project/clmodels: clmodels
  ~/clsweep/project/search_spaces: search_spaces
  ~/clsweep/project/sweep: sweep
rsync_exclude: [__pycache__]
# Ray has no defaults for these two under an external provider.
cluster_synced_files: []
worker_setup_commands: []

setup_commands:
  # One release of uv gives every node the same Python, down to the patch, as Ray demands.
  - curl -LsSf https://astral.sh/uv/0.13.15/install.sh | env UV_UNMANAGED_INSTALL=$HOME/clsweep/uv sh
  - ~/clsweep/uv/uv venv --allow-existing --managed-python --python 3.11 ~/clsweep/venv
  - >-
    ~/clsweep/uv/uv pip install --python ~/clsweep/venv/bin/python --compile-bytecode
    --constraint ~/clsweep/project/constraints.txt "$HOME/clsweep/project[pretrained]"
  - grep -qs clsweep/venv ~/.bashrc || echo 'export PATH=~/clsweep/venv/bin:$PATH' >> ~/.bashrc

head_setup_commands:
  # The head's role may not look the image up in SSM, so it starts workers from its own image.
  # The file holds this command too, and the brackets keep it from matching itself.
  - &workers_take_the_heads_image >-
    image=$(cloud-init query -f '{{ds.meta_data.ami_id}}') && [[ $image == ami-* ]] &&
    sed -i "s|resolve:[s]sm:[^\"]*|$image|g" ~/ray_bootstrap_config.yaml

# The image puts an older cuDNN on LD_LIBRARY_PATH. Mixed with PyTorch's own, it makes every
# convolution fail, so Ray and the runs that it starts must not see that variable.
# With SSH_CLIENT set, the shell that starts each run would read ~/.bashrc and could set it again.
head_start_ray_commands:
  - *workers_take_the_heads_image  # `ray up --restart-only` skips the setup
  - ray stop
  # This brings back what earlier heads saved, and then saves each new result within seconds.
  - ~/clsweep/venv/bin/python -m sweep.cluster.saver
  - >-
    unset LD_LIBRARY_PATH SSH_CLIENT; ulimit -n $(ulimit -Hn);
    RAY_USAGE_STATS_REPORT_URL=disabled://
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    unset LD_LIBRARY_PATH SSH_CLIENT; ulimit -n $(ulimit -Hn);
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
