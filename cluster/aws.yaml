# An autoscaling cluster on EC2, for Ray's cluster launcher. Set the image and the region, then:
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml    # Forwards port 8265 over SSH. Leave it running.
#   karenina submit --address http://127.0.0.1:8265 -- bench.jsonld --preset p.json --output s3://my-bucket/results.json --progressive-save
#   ray down cluster/aws.yaml
cluster_name: karenina
auth_mode: token # ray up sends the nodes this machine's token.
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: my-registry/karenina:latest # Built from cluster/Dockerfile.
  container_name: karenina

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # Lanes run on the workers. The head keeps the driver and the journal's writer.
    node_config:
      InstanceType: m6i.large
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 150 }
  worker:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m6i.large
      BlockDeviceMappings: *disk
      # The units of a node that is taken back go to the others.
      InstanceMarketOptions: { MarketType: spot }

# Model keys, as NAME=value lines in a file of your own. S3 is reached through the head's instance role.
file_mounts:
  ~/keys/karenina.env: ~/.config/karenina/cluster.env

# The image has everything. The launcher's defaults would install more.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    set -a; . ~/keys/karenina.env; set +a; ulimit -n 65536;
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
