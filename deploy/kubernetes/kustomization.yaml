# Build and push the three images, name them below, then:
#
#   kubectl create secret generic ebbtide \
#     --from-literal=REDIS_PASSWORD="$(openssl rand -hex 24)" \
#     --from-literal=HOOK_SECRET="whsec_$(openssl rand -base64 32)"
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml, shop.yaml]
images:
  - { name: ebbtide, newName: registry.example/ebbtide, newTag: 0.1.0 }
  - { name: ebbtide-redis, newName: registry.example/ebbtide-redis, newTag: 0.1.0 }
  - { name: ebbtide-shop, newName: registry.example/ebbtide-shop, newTag: 0.1.0 }
