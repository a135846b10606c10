apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: wine
spec:
  objective:
    type: maximize
    objectiveMetricName: accuracy
  algorithm:
    algorithmName: grid
  maxTrialCount: 4
  parallelTrialCount: 2
  parameters:
    - name: neighbors
      parameterType: discrete
      feasibleSpace:
        list: ["1", "5", "15", "45"]
