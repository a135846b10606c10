# The same file runs on a laptop, with `sweep`, and on a Katib cluster, with `submit`.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: penguins
spec:
  objective:
    type: maximize
    objectiveMetricName: accuracy # The Evaluator's own name for it.
  algorithm:
    algorithmName: grid
  maxTrialCount: 6
  parallelTrialCount: 2
  parameters:
    - name: Transform.custom_config.buckets
      parameterType: discrete
      feasibleSpace:
        list: ["2", "12"]
    - name: Trainer.custom_config.learning_rate
      parameterType: discrete
      feasibleSpace:
        list: ["0.0003", "0.003", "0.03"]
