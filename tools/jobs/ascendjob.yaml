# SAGE-L on 8 nodes of 8 NPUs. Set the image and the claim, then: kubectl apply -f ascendjob.yaml
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: sage-l-coco
  labels:
    framework: pytorch
    ring-controller.atlas: ascend-910b
spec:
  schedulerName: volcano
  runPolicy:
    schedulingPolicy:
      minAvailable: 8
      queue: default
  replicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &node
        metadata:
          labels:
            ring-controller.atlas: ascend-910b
        spec:
          nodeSelector:
            accelerator-type: module-910b-8
          terminationGracePeriodSeconds: 300  # time to save after SIGTERM
          containers:
            - name: ascend
              image: sage:ascend
              command: [/opt/sage/tools/dist_train.sh, sage_l_coco, "64"]
              args:
                - --work-dir=/shared/work_dirs/sage_l_coco
                - --weights=/shared/weights/vit_large_patch16_dinov3.safetensors
              env:
                - {name: SAGE_DATA, value: /shared/data}
              ports:
                - {name: ascendjob-port, containerPort: 2222}
              resources:
                requests: {huawei.com/Ascend910: 8}
                limits: {huawei.com/Ascend910: 8}
              volumeMounts:
                - {name: shared, mountPath: /shared}
                - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: sage-shared}
            - name: driver
              hostPath: {path: /usr/local/Ascend/driver}
            - name: shm  # loader workers hand their batches over through it
              emptyDir: {medium: Memory}
    Worker:
      replicas: 7
      restartPolicy: Never
      template: *node
