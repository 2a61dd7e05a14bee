# One run on a cluster of its own, with KubeRay. Set the image and the bucket, put the inputs there, then:
#   kubectl create secret generic karenina-keys --from-env-file=.env
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: karenina
spec:
  # A retry builds a new cluster and runs this again, which resumes from the journal beside the output.
  entrypoint: >-
    karenina verify s3://my-bucket/bench.jsonld --preset s3://my-bucket/preset.json
    --output s3://my-bucket/results.json --progressive-save --strict --async-workers 64
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # Lanes run on the workers. The head keeps the driver and the journal's writer.
      template:
        spec:
          containers:
            - name: head
              image: my-registry/karenina:latest
              # Model keys and the AWS variables. Not in runtimeEnvYAML, which the dashboard's API shows.
              envFrom:
                - secretRef:
                    name: karenina-keys
              resources:
                requests: { cpu: "2", memory: 4Gi }
                limits: { cpu: "2", memory: 4Gi }
    workerGroupSpecs:
      - groupName: lanes
        replicas: 2
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: my-registry/karenina:latest
                resources:
                  requests: { cpu: "2", memory: 4Gi }
                  limits: { cpu: "2", memory: 4Gi }
