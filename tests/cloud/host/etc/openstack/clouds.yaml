clouds:
  admin:
    region_name: RegionOne
    auth: &auth
      auth_url: http://127.0.0.1:5000/v3
      username: admin
      password: password
      project_name: admin
      user_domain_id: default
      project_domain_id: default
  alice:
    region_name: RegionOne
    auth: {<<: *auth, username: alice, project_name: demo}
  bob:
    region_name: RegionOne
    auth: {<<: *auth, username: bob, project_name: demo}
