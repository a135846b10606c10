apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: tiny
spec:
  objective:
    type: minimize
    objectiveMetricName: loss
  algorithm:
    algorithmName: grid
  maxTrialCount: 6
  parallelTrialCount: 3
  parameters:
    - name: limit
      parameterType: discrete
      feasibleSpace:
        list: ["3", "10"]
    - name: learning_rate
      parameterType: discrete
      feasibleSpace:
        list: ["0.01", "0.05", "0.2"]
